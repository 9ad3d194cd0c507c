#!/usr/bin/env python3
"""Write the small Iceberg tables that the tests use, with PyIceberg.

    iceberg_fixtures.py OUT_DIR [TABLE ...] [--bucket NAME]
    iceberg_fixtures.py OUT_DIR --append TABLE
    iceberg_fixtures.py OUT_DIR --adopt FILE ... [--catalog NAME]

The tables are in namespace `db` of the SQLite catalog `local` at OUT_DIR/catalog.db, with their
files under OUT_DIR/warehouse. With --bucket, their locations start with s3://NAME/ while the files
go to OUT_DIR/NAME/, ready to be loaded into any store. OUT_DIR/tables.json lists each table's
metadata files, oldest first, and OUT_DIR/expected/TABLE.parquet holds its rows: those of PyIceberg's
scan, or those that were written where PyIceberg cannot read them.
"""

import argparse
import base64
import datetime as dt
import json
import logging
import sys
import uuid
import warnings
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

try:
    import pyarrow as pa
    import pyarrow.fs
    import pyarrow.parquet as pq
    from pyiceberg.catalog.sql import SqlCatalog
    from pyiceberg.conversions import to_bytes
    from pyiceberg.io.pyarrow import PyArrowFile, PyArrowFileIO
    from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestContent, ManifestWriterV2
    from pyiceberg.partitioning import _to_partition_representation
    from pyiceberg.table import Table
    from pyiceberg.table.statistics import StatisticsFile
    from pyiceberg.typedef import Record
    from pyiceberg.types import DateType, DoubleType, LongType, StringType
except ImportError as error:
    sys.exit(f"{error}\nRun: {sys.executable} -m pip install 'pyiceberg[pyarrow,sql-sqlite]'")


class FolderAsBucket(PyArrowFileIO):
    """Keeps s3://bucket/key in the local file ROOT/bucket/key."""

    def new_input(self, location: str) -> PyArrowFile:
        path = Path(self.properties["root"], location.removeprefix("s3://"))
        path.parent.mkdir(parents=True, exist_ok=True)
        return PyArrowFile(location, str(path), pyarrow.fs.LocalFileSystem())

    new_output = new_input


class Lake:
    """A catalog and the place where its files go."""

    def __init__(self, out: Path, bucket: str | None, name: str) -> None:
        self.root = f"s3://{bucket}" if bucket else f"file://{out}"
        io = {"py-io-impl": f"{__name__}.FolderAsBucket", "root": str(out)} if bucket else {}
        self.catalog = SqlCatalog(name, uri=f"sqlite:///{out}/catalog.db", warehouse=f"{self.root}/warehouse", **io)
        self.catalog.create_namespace_if_not_exists("db")
        self.expected: dict[str, pa.Table] = {}

    def create(self, name: str, schema: pa.Schema, properties: dict[str, str] | None = None) -> Table:
        return self.catalog.create_table(f"db.{name}", schema, properties=properties or {})


def write_parquet(table: Table, location: str, rows: pa.Table) -> int:
    with table.io.new_output(location).create() as stream:
        pq.write_table(rows, stream)
    return len(table.io.new_input(location))


def events(index: int) -> pa.Table:
    """Ten rows whose `id` and `request.id` rise with `index`."""
    ids = range(index * 10, index * 10 + 10)
    requests = [{"id": i, "status": 200 + i % 3} for i in ids]
    return pa.table({"id": list(ids), "service": [f"service-{i % 4}" for i in ids], "request": requests})


def appends(lake: Lake, name: str, count: int = 2, properties: dict[str, str] | None = None) -> Table:
    table = lake.create(name, events(0).schema, properties)
    for index in range(count):
        table.append(events(index))
    return table


def history(lake: Lake, name: str) -> Table:
    """Has files that only earlier metadata files name: an expired snapshot, replaced statistics, old logs."""
    table = appends(lake, name, 2, {"write.metadata.previous-versions-max": "2"})
    expired = [snapshot.snapshot_id for snapshot in table.snapshots()]
    table.overwrite(events(2))
    table.append(events(3))
    for version in range(2):
        path = f"{table.location()}/metadata/{version}.stats"
        with table.io.new_output(path).create() as stream:
            stream.write(b"PFA1")
        file = {"snapshot-id": table.snapshots()[-1].snapshot_id, "statistics-path": path, "blob-metadata": []}
        statistics = StatisticsFile.model_validate({**file, "file-size-in-bytes": 4, "file-footer-size-in-bytes": 0})
        table.update_statistics().set_statistics(statistics).commit()
    table.maintenance.expire_snapshots().by_ids(expired).commit()
    return table


def partitioned(lake: Lake, name: str) -> Table:
    """Partition values that are escaped in paths, a null one, and a partition column that is added later."""
    regions = ["eu/west", "us east", "100%", "é#1?", None]
    rows = pa.table({"id": list(range(20)), "region": regions * 4})
    table = lake.create(name, rows.schema)
    with table.update_spec() as spec:
        spec.add_identity("region")
    table.append(rows)
    table.update_schema().add_column("day", DateType()).commit()
    with table.update_spec() as spec:
        spec.add_identity("day")
    table.append(pa.table({"id": [20, 21], "region": ["eu/west", None], "day": [dt.date(2024, 1, 2)] * 2}))
    return table


def renamed(lake: Lake, name: str) -> Table:
    """Every change of schema that makes matching by name go wrong."""
    point = pa.struct([("x", pa.int32()), ("y", pa.int32())])
    columns = [("old", pa.int32()), ("a", pa.int64()), ("b", pa.int64()), ("reborn", pa.string()), ("f", pa.float32())]
    nested = [("point", point), ("path", pa.list_(point)), ("places", pa.map_(pa.string(), point))]
    schema = pa.schema([*columns, ("odd name", pa.int64()), ("tags", pa.list_(pa.string())), *nested])
    # Without metrics, statistics for `a` and `b` can only come from footers.
    table = lake.create(name, schema, {f"write.metadata.metrics.column.{column}": "none" for column in "ab"})

    def row(i: int) -> dict[str, Any]:
        at = {"x": i, "y": 100 + i}
        # No list of structs is null, since PyIceberg's scan turns those into empty lists.
        nested: dict[str, Any] = {"point": at if i else None, "path": [at, None][:i], "places": [("home", at)]}
        nested["tags"] = [f"tag-{i}"] if i else None
        return {"old": i, "a": i, "b": 1000 + i, "reborn": "first life", "f": i / 2, "odd name": i, **nested}

    table.append(pa.Table.from_pylist([row(i) for i in range(3)], schema))
    for old, new in [("a", "spare"), ("b", "a"), ("spare", "b"), ("old", "id"), ("path.element.x", "east")]:
        table.update_schema().rename_column(old, new).commit()
    for old, new in [("point.x", "spare"), ("point.y", "x"), ("point.spare", "y"), ("places.value.y", "north")]:
        table.update_schema().rename_column(old, new).commit()
    table.update_schema().rename_column("tags", "labels").delete_column("reborn").commit()
    with table.update_schema() as update:
        update.add_column("reborn", StringType())
        update.add_column(("point", "z"), LongType())
        update.update_column("id", LongType())
        update.update_column("f", DoubleType())
    later = {"id": 1 << 40, "a": 2000, "b": 50, "reborn": "second life", "point": {"x": 7, "y": 8, "z": 9}}
    table.append(pa.Table.from_pylist([{**later, "path": [], "places": []}], table.schema().as_arrow()))
    return table


def imported(lake: Lake, name: str) -> Table:
    """One file from `add_files`, which has no field IDs and lies beside the table's location."""
    table = appends(lake, name, 1)
    outside = f"{table.location()}_source/rows.parquet"
    write_parquet(table, outside, events(1))
    table.add_files([outside])
    table.update_schema().rename_column("service", "origin").rename_column("request.status", "code").commit()
    return table


def dotted(lake: Lake, name: str) -> Table:
    """One file whose path starts with the table's location and then leaves it."""
    table = appends(lake, name, 1)
    outside = f"{table.location()}/data/../../{name}_source.parquet"
    write_parquet(table, outside, events(1))
    table.add_files([outside])
    return table


def with_deletes(lake: Lake, name: str) -> Table:
    """PyIceberg has no call that writes a position delete file, so this drives its manifest writer."""
    table = appends(lake, name, 1)
    target = next(iter(table.scan().plan_files())).file.file_path
    path = f"{table.location()}/data/deletes.parquet"
    size = write_parquet(table, path, pa.table({"file_path": [target], "pos": [0]}))
    deletes = DataFile.from_args(
        content=DataFileContent.POSITION_DELETES,
        file_path=path,
        file_format=FileFormat.PARQUET,
        partition=Record(),
        record_count=1,
        file_size_in_bytes=size,
    )
    deletes.spec_id = 0
    with (
        mock.patch.object(ManifestWriterV2, "content", return_value=ManifestContent.DELETES),
        table.transaction() as transaction,
        transaction.update_snapshot().fast_append() as append,
    ):
        append.append_data_file(deletes)
    return table


def types(lake: Lake, name: str) -> Table:
    """Every primitive type, with values whose bounds mislead: NaN, signed zero and long strings."""

    def rows(base: int, floats: list[float | None], text: str) -> pa.Table:
        def column(kind: pa.DataType, make: Callable[[int], Any]) -> pa.Array:
            return pa.array([make(base), None, make(base + 1)], kind)

        start = dt.datetime(2024, 1, 1, tzinfo=dt.UTC)
        return pa.table(
            {
                "flag": column(pa.bool_(), lambda i: i > 0),
                "small": column(pa.int32(), int),
                "big": column(pa.int64(), lambda i: i << 40),
                "single": pa.array(floats, pa.float32()),
                "wide": pa.array(floats, pa.float64()),
                "price": column(pa.decimal128(9, 2), lambda i: Decimal(i) / 4),
                "fortune": column(pa.decimal128(30, 2), lambda i: Decimal(i) * 10**20),
                "day": column(pa.date32(), lambda i: start.date() + dt.timedelta(days=i)),
                "clock": column(pa.time64("us"), lambda i: dt.time(12 + i)),
                "wall": column(pa.timestamp("us"), lambda i: start.replace(tzinfo=None) + dt.timedelta(hours=i)),
                "instant": column(pa.timestamp("us", "UTC"), lambda i: start + dt.timedelta(hours=i)),
                "text": column(pa.string(), lambda i: f"{text}{i}"),
                "blob": column(pa.binary(), lambda i: f"{text}{i}".encode()),
                "code": column(pa.binary(2), lambda i: bytes([128 + i, 0])),
                "key": column(pa.uuid(), lambda i: uuid.UUID(int=100 + i).bytes),
            }
        )

    batches = [
        rows(-5, [1.5, float("nan"), 1.5], "a long shared prefix "),
        rows(0, [0.0, None, -0.0], "b"),
        rows(5, [7.0, 8.0, 9.0], "z long shared prefix "),
    ]
    table = lake.create(name, batches[0].schema)
    for batch in batches:
        table.append(batch)
    return table


def append_file(table: Table, rows: pa.Table, *partition: Any, hint: pa.Schema | None = None, **options: Any) -> None:
    """Commits a file as another engine might have written it. `metrics=True` records the partition's."""
    path = f"{table.location()}/data/{len(table.snapshots())}.parquet"
    sources = [table.schema().find_field(field.source_id) for field in table.spec().fields]
    values = [_to_partition_representation(f.field_type, value) for f, value in zip(sources, partition, strict=True)]
    pairs: list[tuple[Any, Any]] = list(zip(sources, values, strict=True)) if options.pop("metrics", False) else []
    bounds = {field.field_id: to_bytes(field.field_type, value) for field, value in pairs if value is not None}
    with (
        table.io.new_output(path).create() as stream,
        pq.ParquetWriter(stream, rows.schema, store_schema=False, **options) as writer,
    ):
        writer.write_table(rows)
        if hint is not None:
            writer.add_key_value_metadata({"ARROW:schema": base64.b64encode(hint.serialize())})
    file = DataFile.from_args(
        content=DataFileContent.DATA,
        file_path=path,
        file_format=FileFormat.PARQUET,
        partition=Record(*values),
        record_count=len(rows),
        file_size_in_bytes=len(table.io.new_input(path)),
        null_value_counts={field.field_id: len(rows) if value is None else 0 for field, value in pairs},
        lower_bounds=bounds,
        upper_bounds=bounds,
    )
    file.spec_id = table.spec().spec_id
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
        append.append_data_file(file)


def with_ids(table: Table, rows: list[dict[str, Any]], *columns: str) -> pa.Table:
    """Those columns of the rows, with their field IDs."""
    schema = table.schema().as_arrow()
    return pa.Table.from_pylist(rows, pa.schema([schema.field(name) for name in columns or schema.names]))


def hive_types(lake: Lake, name: str) -> Table:
    """Partitioned by a column of every type, which no file stores. Only some files have metrics."""
    start = dt.datetime(1969, 12, 31, 12)
    columns: dict[str, tuple[pa.DataType, Callable[[int], Any]]] = {
        "flag": (pa.bool_(), lambda i: i > 0),
        "small": (pa.int32(), int),
        "big": (pa.int64(), lambda i: i << 40),
        "single": (pa.float32(), lambda i: i / 2),
        "wide": (pa.float64(), lambda i: float("nan") if i == 2 else i / 2),
        "price": (pa.decimal128(9, 2), lambda i: Decimal(f"{i}.25")),
        "day": (pa.date32(), lambda i: start.date() + dt.timedelta(days=i)),
        "clock": (pa.time64("us"), lambda i: dt.time(12 + i)),
        "wall": (pa.timestamp("us"), lambda i: start + dt.timedelta(days=i)),
        "instant": (pa.timestamp("us", "UTC"), lambda i: start.replace(tzinfo=dt.UTC) + dt.timedelta(days=i)),
        "text": (pa.string(), lambda i: f"é/{i}"),
        "blob": (pa.binary(), lambda i: bytes([128 + i])),
        "code": (pa.binary(2), lambda i: bytes([128 + i, 0])),
        "key": (pa.uuid(), lambda i: uuid.UUID(int=100 + i).bytes),
    }
    schema = pa.schema([("id", pa.int64()), *((column, kind) for column, (kind, _) in columns.items())])
    table = lake.create(name, schema)
    written: list[dict[str, Any]] = []
    with table.update_spec() as spec:
        for column in columns:
            spec.add_identity(column)
    for i, metrics in [(-1, True), (1, True), (None, True), (2, False), (None, False)]:
        values = {column: None if i is None else make(i) for column, (_, make) in columns.items()}
        rows = [{"id": len(written) + at, **values} for at in range(2)]
        append_file(table, with_ids(table, rows, "id"), *values.values(), metrics=metrics)
        written += rows
    lake.expected[name] = pa.Table.from_pylist(written, schema)
    return table


def hive_evolved(lake: Lake, name: str) -> Table:
    """Specs that come and go, a struct field as a partition, and files that belie their partition."""
    point = pa.struct([("x", pa.int64()), ("y", pa.int64())])
    table = lake.create(name, pa.schema([("id", pa.int64()), ("k", pa.int32()), ("point", point)]))
    written: list[dict[str, Any]] = []

    def add(ks: list[int | None], at: Any, columns: list[str], *partition: Any, metrics: bool = False) -> None:
        rows = [{"id": len(written) + i, "k": k, "point": at} for i, k in enumerate(ks)]
        stored = with_ids(table, rows, "id", *(column.removesuffix(".y") for column in columns))
        if "point.y" in columns:
            field = stored.schema.field("point")
            only_y = field.with_type(pa.struct([field.type.field("y")]))
            stored = pa.Table.from_pylist(rows, stored.schema.set(len(columns), only_y))
        append_file(table, stored, *partition, metrics=metrics)
        written.extend(rows)

    add([1, 2], {"x": 1, "y": 1}, ["k", "point"])
    add([None], None, [])
    table.update_spec().add_identity("k").commit()
    add([3, 3], None, [], 3, metrics=True)
    add([4], None, [], 4)
    # As PyIceberg's add_files records a file with a NULL, and one without statistics.
    add([5, None], None, ["k"], 5)
    add([6], None, ["k"], None)
    table.update_spec().remove_field("k").commit()
    table.update_spec().add_identity("point.x").commit()
    add([7], {"x": 70, "y": 71}, ["k", "point.y"], 70, metrics=True)
    add([None], {"x": 80, "y": None}, [], 80)
    table.update_schema().update_column("k", LongType()).commit()
    lake.expected[name] = with_ids(table, written)
    return table


def partial_ids(lake: Lake, name: str) -> Table:
    """At each depth, one field of the file has an ID and its sibling has none."""
    point = pa.struct([("x", pa.int64()), ("y", pa.int64())])
    nested = [("point", point), ("path", pa.list_(point)), ("places", pa.map_(pa.string(), point))]
    table = lake.create(name, pa.schema([("id", pa.int64()), ("y", pa.int64()), *nested]))
    mapping = table.schema().name_mapping.model_dump_json()
    table.transaction().set_properties({"schema.name-mapping.default": mapping}).commit_transaction()

    def strip(field: pa.Field) -> pa.Field:
        kind = field.type
        if pa.types.is_struct(kind):
            kind = pa.struct(map(strip, kind))
        elif pa.types.is_map(kind):
            kind = pa.map_(kind.key_field, strip(kind.item_field))
        elif pa.types.is_nested(kind):
            kind = pa.list_(strip(kind.value_field))
        return pa.field(field.name, kind, metadata=None if field.name in ("y", "path") else field.metadata)

    def rows(y: str) -> list[dict[str, Any]]:
        points = [{"x": i, y: 10 + i} for i in range(3)]
        return [{"id": at["x"], y: at[y], "point": at, "path": [at], "places": [("home", at)]} for at in points]

    append_file(table, pa.Table.from_pylist(rows("y"), pa.schema(map(strip, table.schema().as_arrow()))))
    for column in ["y", "point.y", "path.element.y", "places.value.y"]:
        table.update_schema().rename_column(column, "north").commit()
    lake.expected[name] = with_ids(table, rows("north"))
    return table


def hint_without_ids(lake: Lake, name: str) -> Table:
    """The Parquet schema has IDs, and the Arrow schema stored beside it has none."""
    pair = [("a", pa.int64()), ("b", pa.int64())]
    schema = pa.schema([*pair, ("s", pa.struct(pair)), ("l", pa.list_(pa.struct(pair)))])
    table = lake.create(name, schema)
    append_file(table, with_ids(table, [{"a": 1, "b": 2, "s": {"a": 3, "b": 4}, "l": [{"a": 5, "b": 6}]}]), hint=schema)
    for old, new in [("a", "c"), ("s.a", "c"), ("l.element.a", "c"), ("b", "a"), ("s.b", "a")]:
        table.update_schema().rename_column(old, new).commit()
    lake.expected[name] = with_ids(table, [{"c": 1, "a": 2, "s": {"c": 3, "a": 4}, "l": [{"c": 5, "b": 6}]}])
    return table


def timestamps(lake: Lake, name: str, unit: str, years: list[int], **options: Any) -> Table:
    """Timestamps that are not stored as microseconds. One column is then renamed."""

    def schema(unit: str) -> pa.Schema:
        wall, instant = pa.timestamp(unit), pa.timestamp(unit, "UTC")
        kinds = {"wall": wall, "instant": instant, "old": wall}
        return pa.schema(
            pa.field(n, kind, metadata={"PARQUET:field_id": str(i)}) for i, (n, kind) in enumerate(kinds.items(), 1)
        )

    table = lake.create(name, schema("us"))
    moments = [dt.datetime(year, 12, 31, 23, 59, 59) for year in years]
    append_file(table, pa.table([moments] * 3, schema=schema(unit)), **options)
    table.update_schema().rename_column("old", "renamed").commit()
    lake.expected[name] = pa.table([moments] * 3, schema=table.schema().as_arrow())
    return table


TABLES: dict[str, Callable[[Lake, str], Table]] = {
    "events": partial(appends, count=5),
    "empty": partial(appends, count=0),
    "v1": partial(appends, properties={"format-version": "1"}),
    "no_gc": partial(appends, properties={"gc.enabled": "false"}),
    "uncompressed": partial(appends, properties={"write.avro.compression-codec": "null"}),
    "zstd": partial(appends, properties={"write.avro.compression-codec": "zstd"}),
    "bzip2": partial(appends, properties={"write.avro.compression-codec": "bzip2"}),
    "int96": partial(timestamps, unit="us", years=[1, 2024, 9999], use_deprecated_int96_timestamps=True),
    "millis": partial(timestamps, unit="ms", years=[1, 2024, 9999]),
    "nanos": partial(timestamps, unit="ns", years=[1900, 2024]),
    **{build.__name__: build for build in (hive_types, hive_evolved, partial_ids, hint_without_ids)},
    **{build.__name__: build for build in (history, partitioned, renamed, imported, dotted, with_deletes, types)},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path, metavar="OUT_DIR")
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"default: all of {', '.join(TABLES)}")
    parser.add_argument("--bucket", metavar="NAME", help="record s3:// locations")
    parser.add_argument("--catalog", default="local", metavar="NAME", help="another catalog in the same file")
    parser.add_argument("--adopt", nargs="+", metavar="FILE", help="write db.adopter, which imports these files")
    parser.add_argument("--append", metavar="TABLE", help="commit ten more rows to a table that exists")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")

    out = args.out.resolve()
    (out / "expected").mkdir(parents=True, exist_ok=True)
    lake = Lake(out, args.bucket, args.catalog)
    if args.adopt:
        lake.create("adopter", events(0).schema).add_files(args.adopt)
        return
    if args.append:
        lake.catalog.load_table(f"db.{args.append}").append(events(100))
        return
    metadata_files = {}
    for name in args.tables or TABLES:
        table = TABLES[name](lake, name)
        metadata_files[name] = [
            *(entry.metadata_file for entry in table.metadata.metadata_log),
            table.metadata_location,
        ]
        rows = lake.expected[name] if name in lake.expected else table.scan().to_arrow()
        pq.write_table(rows, out / "expected" / f"{name}.parquet")
    (out / "tables.json").write_text(json.dumps(metadata_files, indent=1))


if __name__ == "__main__":
    main()

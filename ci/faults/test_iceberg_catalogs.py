"""Catalogs, time travel and partition pruning, on tables that PyIceberg wrote."""

import datetime as dt
import os
import time
from decimal import Decimal

import pyarrow as pa
import pytest
from pyiceberg import transforms
from pyiceberg.types import LongType


def rows(*ids):
    return pa.table({"id": ids})


@pytest.fixture
def lake(shell, tmp_path):
    return lambda: shell("--catalog-uri", f"sqlite:///{tmp_path}/c.db")


def test_each_query_sees_the_latest_commit(catalog, lake):
    table = catalog().create_table("db.t", rows(1).schema)
    sql = lake()
    assert sql("SELECT count(*) FROM lake.db.t") == [[0]]
    table.append(rows(1, 2))
    assert sql("SELECT sum(id) FROM lake.db.t") == [[3]]
    table.update_schema().rename_column("id", "n").commit()
    table.delete("n = 1")
    assert sql("SELECT n FROM lake.db.t") == [[2]]
    catalog().create_namespace("a.b")
    catalog().create_table("a.b.Later", rows(1).schema).append(rows(7))
    assert sql('SELECT id FROM lake."a.b"."Later"') == [[7]]
    assert ["lake", "a.b", "Later", "BASE TABLE"] in sql("SHOW TABLES")
    catalog().drop_table("db.t")
    assert "not found" in sql("SELECT * FROM lake.db.t")


@pytest.mark.parametrize("version", ["1", "2"])
def test_time_travel(catalog, lake, version):
    table = catalog().create_table("db.t", rows(1).schema, properties={"format-version": version})
    table.append(rows(1))
    first = table.current_snapshot()
    table.manage_snapshots().create_tag(first.snapshot_id, "v1").create_branch(first.snapshot_id, "dev").commit()
    time.sleep(0.01)
    table.append(rows(2), branch="dev")
    table.append(rows(3))
    table.update_schema().rename_column("id", "n").commit()
    sql, moment = lake(), dt.datetime.fromtimestamp(first.timestamp_ms / 1000 + 0.002, dt.UTC)
    for argument in (f"snapshot => {first.snapshot_id}", "tag => 'v1'", f"as_of => '{moment}'"):
        assert sql(f"SELECT old.id FROM lake.db.t({argument}) old") == [[1]]
    assert sql("SELECT sum(n) FROM lake.db.t(branch => 'dev')") == [[3]]
    assert sql("SELECT count(*) FROM lake.db.t(as_of => now() + interval '1 hour')") == [[2]]
    listed = sql("SELECT snapshot_id, is_current, branches, tags FROM iceberg_snapshots('lake.db.t')")
    assert [row[1:] for row in listed] == [[False, [], ["v1"]], [False, ["dev"], []], [True, ["main"], []]]
    assert listed[0][0] == first.snapshot_id
    for argument in ("snapshot => 1", "tag => 'dev'", "as_of => '2001-01-01'"):
        assert "table db.t has no" in sql(f"SELECT * FROM lake.db.t({argument})")
    assert "takes one constant" in sql("SELECT * FROM lake.db.t(5)")

    assert sql("CREATE TABLE plain AS VALUES (1)") == sql("SET datafusion.sql_parser.dialect = databricks") == []
    for clause in (f"VERSION AS OF {first.snapshot_id}", f"TIMESTAMP AS OF '{moment}'"):
        assert sql(f"SELECT id FROM lake.db.t {clause}") == [[1]]
    assert "no earlier versions" in sql("SELECT * FROM plain VERSION AS OF 1")


def test_a_folder_opens_only_if_its_current_metadata_is_certain(catalog, sql, open_iceberg):
    table = catalog().create_table("db.t", rows(1).schema)
    table.append(rows(1))
    assert table.metadata_location in open_iceberg(table.location())
    folder, name = os.path.split(table.metadata_location.removeprefix("file://"))
    with open(f"{folder}/version-hint.text", "w", encoding="utf-8-sig", newline="") as hint:
        hint.write(name.removesuffix(".metadata.json") + "\r\n")
    assert open_iceberg(table.location() + "/") == []
    assert sql("SELECT id FROM t") == [[1]]


def test_tables_that_the_iceberg_crate_refuses(catalog, lake, purge):
    old = catalog().create_table("db.old", pa.schema({"id": "int64", "p": "int64"}), properties={"format-version": "1"})
    old.update_spec().add_identity("p").commit()
    old.append(pa.table({"id": [1], "p": [2]}))
    old.update_spec().remove_field("p").commit()
    old.update_schema().delete_column("p").commit()
    default = catalog().create_table("db.default", rows(1).schema)
    default.append(rows(1))
    default.update_schema().add_column("k", LongType(), default_value=7).commit()
    sql = lake()
    assert (sql("SELECT * FROM lake.db.old"), sql('SELECT * FROM lake.db."default"')) == ([[1]], [[1, 7]])
    assert [purge(name).returncode for name in ("db.old", "db.default")] == [0, 0]


MOMENTS = [dt.datetime(1969, 12, 31, 22) + dt.timedelta(days=40 * n, hours=n) for n in range(-16, 16)]
COLUMNS = {
    "n": list(range(-16, 16)),
    "s": [f"{'abcd'[n % 4]}é{n}" for n in range(32)],
    "at": MOMENTS,
    "day": [moment.date() for moment in MOMENTS],
    "price": pa.array([Decimal(n * 7) / 10 for n in range(-16, 16)], pa.decimal128(9, 2)),
}


def without_metrics(catalog, rows):
    """Only partitions can prune its files."""
    return catalog().create_table("db.t", rows.schema, properties={"write.metadata.metrics.default": "none"})


@pytest.mark.parametrize(
    "name, transform",
    [
        *[(name, transforms.BucketTransform(4)) for name in COLUMNS],
        *[("n", transforms.TruncateTransform(5)), ("s", transforms.TruncateTransform(2))],
        *[("price", transforms.TruncateTransform(500)), ("n", transforms.IdentityTransform())],
        *[("at", transforms.YearTransform()), ("at", transforms.HourTransform())],
        *[("day", transforms.MonthTransform()), ("at", transforms.DayTransform())],
    ],
    ids=str,
)
def test_every_transform_prunes_and_loses_no_row(catalog, sql, metric, open_iceberg, name, transform):
    data = pa.table(COLUMNS)
    table = without_metrics(catalog, data)
    table.append(data)
    table.update_spec().add_field(name, transform, "part").commit()
    table.append(data)
    open_iceberg(table.metadata_location)
    values, files = data[name].to_pylist(), len(list(table.scan().plan_files()))

    def literal(value):
        return f"{value}::decimal(9, 2)" if name == "price" else f"'{value}'"

    assert metric(f"SELECT n FROM t WHERE {name} = {literal(values[30])}", "statistics_files_loaded") <= 4
    assert metric(f"SELECT n FROM t WHERE {name} = {literal(values[30])}", "files_pruned") == files - 2
    for value in values[::3]:
        for operator, test in {"=": value.__eq__, "<": value.__gt__, ">=": value.__le__, "<>": value.__ne__}.items():
            expected = [[2 * sum(map(test, values))]]
            assert sql(f"SELECT count(*) FROM t WHERE {name} {operator} {literal(value)}") == expected


def test_a_lookup_opens_one_bucket_in_sixteen(catalog, sql, metric, open_iceberg):
    table = catalog().create_table("db.t", rows(1).schema)
    table.update_spec().add_field("id", transforms.BucketTransform(16)).commit()
    for start in (0, 1):
        table.append(rows(*range(start, 2000, 2)))
    open_iceberg(table.metadata_location)
    assert sql("SELECT id FROM t WHERE id IN (3, 1000, 1001, 1002, 1003) ORDER BY 1")[:2] == [[3], [1000]]
    assert [metric("SELECT id FROM t WHERE id = 1000", name) for name in ("files_listed", "files_pruned")] == [32, 30]


def test_manifests_that_cannot_match_are_not_opened(catalog, sql, metric, open_iceberg):
    table = catalog().create_table("db.t", rows(1).schema)
    table.update_spec().add_field("id", transforms.TruncateTransform(10)).commit()
    for id in (5, 15, 25):
        table.append(rows(id))
    newest = table.current_snapshot().manifests(table.io)[0].manifest_path
    os.remove(newest.removeprefix("file://"))
    open_iceberg(table.metadata_location)
    assert sql("SELECT id FROM t WHERE id < 10") == [[5]]
    assert metric("SELECT id FROM t WHERE id BETWEEN 12 AND 19", "manifests_pruned") == 2
    assert sql("SELECT sum(id) FROM t WHERE id < 20") == [[20]]
    assert newest in sql("SELECT id FROM t")


def test_lists_and_maps_read_only_what_is_named(catalog, sql, metric, open_iceberg):
    events = [[{"code": n, "name": "x" * 50 + str(n)}] for n in range(100)]
    labels = pa.array([[("a", str(n % 2))] for n in range(100)], pa.map_(pa.string(), pa.string()))
    data = pa.table({"events": events, "labels": labels})
    table = catalog().create_table("db.t", data.schema)
    table.append(data)
    table.update_schema().rename_column("events.element.code", "status").commit()
    open_iceberg(table.metadata_location)
    sql("SET fastscan.data_cache_size = 0")
    query = "SELECT sum(events[1]['status']) FROM t WHERE labels['a'] = '1'"
    assert sql(query) == [[2500]]
    assert [metric(query, name) for name in ("chunks_decoded_repeated", "chunks_left_to_parquet_crate")] == [3, 0]


def test_views_and_prepared_statements_see_the_latest_commit(catalog, lake):
    table = catalog().create_table("db.t", rows(1).schema)
    table.append(rows(1, 2))
    sql = lake()
    assert sql("CREATE VIEW v AS SELECT * FROM lake.db.t") == sql("PREPARE p AS SELECT id FROM lake.db.t") == []
    table.delete("id = 1")
    assert sql("SELECT * FROM v") == sql("EXECUTE p") == [[2]]
    table.update_schema().add_column("k", LongType()).commit()
    table.append(pa.table({"id": [3], "k": [4]}))
    assert sql("SELECT * FROM v ORDER BY id") == [[2], [3]]
    table.update_schema().delete_column("id").commit()
    assert "columns of db.t have changed" in sql("SELECT * FROM v")
    catalog().drop_table("db.t")
    assert "db.t has been dropped" in sql("EXECUTE p")

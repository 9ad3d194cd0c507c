"""Writes Iceberg tables straight from the specification, with the delete files that PyIceberg cannot write."""

import json
import struct
import uuid
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
from pyroaring import BitMap64

Json = dict[str, Any]

ARROW_TYPES = {"int": pa.int32(), "long": pa.int64(), "double": pa.float64(), "string": pa.string()}
FILE_PATH, POSITION = 2147483546, 2147483545


def column(id: int, name: str, type: str | list[Json], **more: Any) -> Json:
    """A list of columns as `type` makes a struct."""
    kind = type if isinstance(type, str) else {"type": "struct", "fields": type}
    return {"id": id, "name": name, "required": False, "type": kind, **more}


def arrow_field(source: Json) -> pa.Field:
    kind = source["type"]
    data_type = ARROW_TYPES[kind] if isinstance(kind, str) else pa.struct(map(arrow_field, kind["fields"]))
    return pa.field(source["name"], data_type, metadata={"PARQUET:field_id": str(source["id"])})


def avro_record(name: str, *fields: tuple[int, str, Any]) -> Json:
    return {"type": "record", "name": name, "fields": [{"field-id": i, "name": n, "type": t} for i, n, t in fields]}


@dataclass
class File:
    """A data or delete file. `details` are further fields of its manifest entry."""

    path: Path
    rows: int
    spec: int
    partition: tuple[Any, ...]
    details: Json = field(default_factory=dict)


class Table:
    """A table without a catalog. Its partition fields are identities."""

    def __init__(self, folder: Path, columns: list[Json], version: int = 2) -> None:
        self.folder, self.version, self.uuid = folder, version, str(uuid.uuid4())
        self.schemas, self.specs = [columns], [list[Json]()]
        self.snapshots: list[Json] = []
        self.manifests: list[Json] = []
        for name in ("data", "metadata"):
            (folder / name).mkdir(parents=True)

    def partition_by(self, *columns: Json) -> None:
        self.specs.append(list(columns))

    def file(self, rows: list[Json], columns: list[Json], partition: tuple[Any, ...], **options: Any) -> File:
        path = self.folder / "data" / f"{uuid.uuid4()}.parquet"
        pq.write_table(pa.Table.from_pylist(rows, pa.schema(map(arrow_field, columns))), path, **options)
        return File(path, len(rows), len(self.specs) - 1, partition)

    def data(self, rows: list[Json], *partition: Any, **options: Any) -> File:
        return self.file(rows, self.schemas[-1], partition, **options)

    def position_deletes(self, positions: list[tuple[File, int]]) -> File:
        """The data files must share a partition."""
        rows = [{"file_path": str(file.path), "pos": at} for file, at in positions]
        rows.sort(key=lambda row: (row["file_path"], row["pos"]))
        columns, target = [column(FILE_PATH, "file_path", "string"), column(POSITION, "pos", "long")], positions[0][0]
        return File(self.file(rows, columns, ()).path, len(rows), target.spec, target.partition, {"content": 1})

    def equality_deletes(self, rows: list[Json], columns: list[Json], ids: list[int], *partition: Any) -> File:
        """Without a partition, they apply to the whole table."""
        spec = len(self.specs) - 1 if partition else 0
        return File(self.file(rows, columns, ()).path, len(rows), spec, partition, {"content": 2, "equality_ids": ids})

    def deletion_vector(self, target: File, positions: list[int]) -> File:
        content = bytes.fromhex("d1d33964") + BitMap64(positions).serialize()
        blob = struct.pack(">I", len(content)) + content + struct.pack(">I", zlib.crc32(content))
        properties = {"referenced-data-file": str(target.path), "cardinality": str(len(positions))}
        place = {"fields": [], "snapshot-id": -1, "sequence-number": -1, "offset": 4, "length": len(blob)}
        footer = json.dumps({"blobs": [{"type": "deletion-vector-v1", "properties": properties, **place}]}).encode()
        path = self.folder / "data" / f"{uuid.uuid4()}.puffin"
        path.write_bytes(b"PFA1" + blob + b"PFA1" + footer + struct.pack("<II", len(footer), 0) + b"PFA1")
        details = {"content": 1, "file_format": "PUFFIN", "referenced_data_file": str(target.path)}
        details |= {"content_offset": 4, "content_size_in_bytes": len(blob)}
        return File(path, len(positions), target.spec, target.partition, details)

    def commit(self, *files: File) -> Path:
        """Adds `files` in one snapshot, and returns the new metadata file."""
        number = len(self.snapshots) + 1
        for spec, is_deletes in sorted({(file.spec, bool(file.details)) for file in files}):
            own = [file for file in files if (file.spec, bool(file.details)) == (spec, is_deletes)]
            path = self.write_manifest(own, self.specs[spec])
            entry = {"manifest_path": str(path), "manifest_length": path.stat().st_size, "partition_spec_id": spec}
            self.manifests.append(
                entry | {"content": int(is_deletes), "sequence_number": number, "added_snapshot_id": number}
            )
        schema = avro_record(
            "manifest_file",
            *[(500, "manifest_path", "string"), (501, "manifest_length", "long"), (502, "partition_spec_id", "int")],
            *[(517, "content", "int"), (515, "sequence_number", "long"), (503, "added_snapshot_id", "long")],
        )
        manifest_list = self.write_avro(f"snap-{number}", schema, self.manifests)
        snapshot = {"snapshot-id": number, "sequence-number": number, "timestamp-ms": number * 1000}
        snapshot_rest = {"manifest-list": str(manifest_list), "summary": {"operation": "overwrite"}}
        self.snapshots.append({**snapshot, **snapshot_rest, "schema-id": len(self.schemas) - 1})
        path = self.folder / "metadata" / f"v{number}.metadata.json"
        path.write_text(json.dumps(self.metadata()))
        return path

    def write_avro(self, name: str, schema: Json, records: list[Json]) -> Path:
        path = self.folder / "metadata" / f"{name}.avro"
        with path.open("wb") as output:
            fastavro.writer(output, schema, records, metadata={"format-version": str(self.version)})
        return path

    def write_manifest(self, files: list[File], spec: list[Json]) -> Path:
        parts = [(1000 + source["id"], f"p{source['id']}", ["null", source["type"]]) for source in spec]
        data_file = avro_record(
            "data_file",
            *[(134, "content", "int"), (100, "file_path", "string"), (101, "file_format", "string")],
            (102, "partition", avro_record("partition", *parts)),
            *[(103, "record_count", "long"), (104, "file_size_in_bytes", "long")],
            (135, "equality_ids", ["null", {"type": "array", "items": "int"}]),
            (143, "referenced_data_file", ["null", "string"]),
            *[(144, "content_offset", ["null", "long"]), (145, "content_size_in_bytes", ["null", "long"])],
        )

        def entry(file: File) -> Json:
            partition = {name: value for (_, name, _), value in zip(parts, file.partition, strict=True)}
            sizes = {"record_count": file.rows, "file_size_in_bytes": file.path.stat().st_size}
            plain = {"content": 0, "file_path": str(file.path), "file_format": "PARQUET", "partition": partition}
            return {"status": 1, "data_file": plain | sizes | file.details}

        fields = [(0, "status", "int"), (3, "sequence_number", ["null", "long"]), (2, "data_file", data_file)]
        return self.write_avro(str(uuid.uuid4()), avro_record("manifest_entry", *fields), list(map(entry, files)))

    def metadata(self) -> Json:
        def part(id: int) -> Json:
            return {"source-id": id, "field-id": 1000 + id, "name": f"p{id}", "transform": "identity"}

        return {
            "format-version": self.version,
            "table-uuid": self.uuid,
            "location": str(self.folder),
            "last-sequence-number": len(self.snapshots),
            "last-updated-ms": len(self.snapshots) * 1000,
            "last-column-id": 100,
            "last-partition-id": 1100,
            "next-row-id": 0,
            "schemas": [{"type": "struct", "schema-id": n, "fields": it} for n, it in enumerate(self.schemas)],
            "current-schema-id": len(self.schemas) - 1,
            "partition-specs": [
                {"spec-id": n, "fields": [part(source["id"]) for source in spec]} for n, spec in enumerate(self.specs)
            ],
            "default-spec-id": len(self.specs) - 1,
            "sort-orders": [{"order-id": 0, "fields": []}],
            "default-sort-order-id": 0,
            "snapshots": self.snapshots,
            "current-snapshot-id": len(self.snapshots),
        }

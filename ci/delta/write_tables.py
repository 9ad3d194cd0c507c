"""Writes Delta tables with delta-rs, and beside each a Parquet file of the rows that it should have."""

import base64
import json
import struct
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake import DeltaTable, write_deltalake
from pyroaring import BitMap64

ROWS = 40_000
BASE85 = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~"
Z85 = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"


def rows(ids: range) -> pa.Table:
    return pa.table(
        {
            "id": ids,
            "part": [f"p{id % 3}" for id in ids],
            "name": [f"name-{id % 100}" if id % 11 else None for id in ids],
            "s": [{"x": id * 2, "y": str(id)} for id in ids],
            "events": [[{"code": id % 9, "text": "e"}] for id in ids],
        }
    )


def delete_by_vectors(folder: Path) -> None:
    """delta-rs reads deletion vectors but does not write them. These take every seventh row of each file."""
    log, actions = sorted((folder / "_delta_log").glob("*.json")), []
    for line in (line for path in log for line in path.read_text().splitlines()):
        if add := json.loads(line).get("add"):
            ids = pq.ParquetFile(folder / add["path"]).read(["id"])["id"].to_pylist()
            positions = BitMap64([at for at, id in enumerate(ids) if id % 7 == 0])
            data = struct.pack("<I", 1681511377) + positions.serialize()
            text = base64.b85encode(data, pad=True).translate(bytes.maketrans(BASE85, Z85)).decode()
            vector = {"storageType": "i", "pathOrInlineDv": text, "sizeInBytes": len(data)}
            stats = json.dumps(json.loads(add["stats"]) | {"tightBounds": False})
            actions.append({"remove": {"path": add["path"], "dataChange": True}})
            actions.append({"add": add | {"stats": stats, "deletionVector": vector | {"cardinality": len(positions)}}})
    (folder / f"_delta_log/{len(log):020}.json").write_text("\n".join(map(json.dumps, actions)))


def main(out: Path) -> None:
    everything = rows(range(ROWS))
    expected = everything.filter(pc.not_equal(pc.multiply(pc.divide(everything["id"], 7), 7), everything["id"]))
    for name, settings in {
        "rewritten": {},
        "column_mapping": {"delta.columnMapping.mode": "name"},
        "deletion_vectors": {"delta.enableDeletionVectors": "true"},
    }.items():
        write_deltalake(out / name, rows(range(ROWS // 2)), configuration=settings, partition_by="part")
        write_deltalake(out / name, rows(range(ROWS // 2, ROWS)), mode="append")
        if name == "deletion_vectors":
            delete_by_vectors(out / name)
        else:
            DeltaTable(out / name).delete("id % 7 = 0")
        pq.write_table(expected, out / f"{name}.parquet")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""Writes valid inputs for the `pages` target into a folder."""

import io
import itertools
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

NUMBERS = pa.array([None if n % 7 == 0 else 100 + n % 13 for n in range(200)])
TEXTS = NUMBERS.cast(pa.string())
# In the order in which the target numbers them, each with an encoding other than the plain one.
COLUMNS = [
    (NUMBERS.cast(pa.bool_()), "RLE"),
    *[(NUMBERS.cast(kind), "DELTA_BINARY_PACKED") for kind in (pa.int32(), pa.int64())],
    (NUMBERS.cast(pa.float64()), "BYTE_STREAM_SPLIT"),
    (TEXTS, "DELTA_LENGTH_BYTE_ARRAY"),
    *[(TEXTS.cast(kind), "DELTA_BYTE_ARRAY") for kind in (pa.binary(), pa.binary(3))],
    (NUMBERS.cast(pa.decimal128(30, 2)), "BYTE_STREAM_SPLIT"),
]


def main(folder: Path) -> None:
    choices = itertools.product(range(16), enumerate(["none", "snappy", "zstd"]), ["1.0", "2.0"], range(3))
    for number, (kind, (codec, compression), version, encoding) in enumerate(choices):
        values, other = COLUMNS[kind % 8]
        if kind & 8:
            values = pa.ListArray.from_arrays([n // 2 * 2 for n in range(201)], values)
        options = {"use_dictionary": encoding == 0, "column_encoding": other if encoding == 2 else None}
        file, layout = io.BytesIO(), {"data_page_version": version, "max_rows_per_page": 80}
        pq.write_table(pa.table({"c": values}), file, compression=compression, **options, **layout)
        size = pq.read_metadata(file).row_group(0).column(0).total_compressed_size
        (folder / f"seed-{number}").write_bytes(bytes([kind, codec, number % 3]) + file.getvalue()[4 : 4 + size])


if __name__ == "__main__":
    main(Path(sys.argv[1]))

#!/usr/bin/env python3
"""Time pairs of jobs that should cost about the same, or differ by a known factor, and print their ratios."""

import argparse
import statistics
import subprocess
import sys
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import engines
from engines import ENGINES, NO_DATA_CACHE, Engine, Job
from peer import create_table, sql_text

sys.path.append(str(Path(__file__).resolve().parent.parent / "ci"))
from iceberg_writer import File, Table, arrow_field, column  # noqa: E402

ROUNDS = 5


def report(what: str, unit: str, ours: float, base: float) -> None:
    print(f"{what}: {ours:,.1f} against {base:,.1f} {unit}, {ours / base:.2f}x", flush=True)


def warm_ms(cli: Path, create: str, sql: str) -> float:
    tick = "SELECT CAST(now() AS BIGINT)"
    command = [str(cli), "-q", "--format", "csv", "-c", *NO_DATA_CACHE, create, *[sql, tick] * 6]
    lines = subprocess.check_output(command, text=True).splitlines()
    clock = [int(line) for above, line in pairwise(lines) if above == "now()"]
    return statistics.median((end - start) / 1e6 for start, end in pairwise(clock))


def compare(what: str, cli: Path, creates: list[str], sql: str) -> None:
    times = [[warm_ms(cli, create, sql) for create in creates] for _ in range(ROUNDS)]
    ours, base = map(statistics.median, zip(*times, strict=True))
    report(what, "ms", ours, base)


def deletes(cli: Path, folder: Path, rng: np.random.Generator) -> None:
    """An Iceberg table with 1% of its rows deleted at random positions, against the same without deletes."""
    columns = [column(1, "id", "long"), column(2, "k", "int"), column(3, "x", "double"), column(4, "s", "string")]
    rows = 1_000_000
    if not folder.exists():
        table, files = Table(folder, columns), []
        for number in range(8):
            keys = rng.integers(0, 1000, rows, dtype=np.int32)
            values = [np.arange(rows) + number * rows, keys, rng.random(rows), pa.array(keys % 50).cast(pa.string())]
            files.append(File(folder / f"data/{number}.parquet", rows, 0, ()))
            data = pa.table(values, schema=pa.schema(map(arrow_field, columns)))
            pq.write_table(data, files[-1].path, compression="zstd")
        table.commit(*files)
        chosen = [[(file, int(at)) for at in rng.choice(rows, rows // 100, replace=False)] for file in files]
        table.commit(*map(table.position_deletes, chosen))
    versions = [sql_text(folder / f"metadata/v{number}.metadata.json") for number in (2, 1)]
    creates = [f"CREATE EXTERNAL TABLE t STORED AS ICEBERG LOCATION {version}" for version in versions]
    for sql in (
        "SELECT sum(id), sum(k), sum(x), max(length(s)) FROM t",
        "SELECT s, sum(x) FROM t GROUP BY s",
        "SELECT sum(x) FROM t WHERE k < 100",
        "SELECT sum(k) FROM t",
    ):
        compare(f"1% deleted, {sql}", cli, creates, sql)


def top_k(cli: Path, folder: Path, rng: np.random.Generator) -> None:
    """A top-k whose filter tightens all the time, on ten times as many files or row groups."""
    for kind in ("files", "row groups"):
        places = [folder / f"{count} {kind}" for count in (20_000, 2_000)]
        for place, count in zip(places, (20_000, 2_000), strict=True):
            if not place.exists():
                place.mkdir(parents=True)
                rows = pa.table({"x": np.arange(count * 10), "y": rng.integers(0, 3, count * 10)})
                parts = [rows.slice(at * 10, 10) for at in range(count)] if kind == "files" else [rows]
                for number, part in enumerate(parts):
                    pq.write_table(part, place / f"{number:05}.parquet", row_group_size=10)
        creates = [create_table("t", place) for place in places]
        compare(f"top-k on 20,000 and 2,000 {kind}", cli, creates, "SELECT x FROM t ORDER BY y, x DESC LIMIT 1")


def memory(cli: Path, folder: Path, rng: np.random.Generator) -> None:
    """Peak memory on a million strings of 1 KB, of which one in a hundred matches."""
    if not folder.exists():
        folder.mkdir(parents=True)
        for number in range(4):
            noise = pa.array(rng.integers(10**9, 10**10, 250_000)).cast(pa.string())
            level = pa.array(np.where(rng.random(250_000) < 0.01, "ERROR", "INFO"))
            body = pc.binary_join_element_wise(pc.binary_repeat(noise, 100), level, " ")
            pq.write_table(pa.table({"body": body}), folder / f"{number}.parquet", compression="zstd")

    def peak(engine: Engine, sql: str, runs: int) -> float:
        job = Job({"t": folder}, sql, runs)
        return statistics.median(engines.run(engine, cli, job).peak_bytes / 1e6 for _ in range(3))

    like, limit = "SELECT body FROM t WHERE body LIKE '%ERROR%'", ("-m", "64m")
    ours, stock = (peak(Engine("cli", flags=flags), like, 1) for flags in (limit, (*limit, "--stock")))
    report("LIKE under -m 64m, against stock", "MB", ours, stock)
    scan, budget = "SELECT max(length(body)) FROM t", 100 << 20
    cached = peak(Engine("cli", (f"SET fastscan.data_cache_size = {budget}",)), scan, 4)
    added = cached - peak(ENGINES["fastscan"], scan, 4)
    report("what a cache adds on a table ten times its size, against its budget", "MB", added, budget / 1e6)


JOBS: dict[str, Callable[[Path, Path, np.random.Generator], None]] = {
    job.__name__: job for job in (deletes, top_k, memory)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cli", type=Path, help="the fastscan program")
    parser.add_argument("data", type=Path, help="a folder for the tables")
    parser.add_argument("--only", nargs="*", choices=JOBS, default=list(JOBS))
    args = parser.parse_args()
    for name in args.only:
        JOBS[name](args.cli.resolve(), args.data.resolve() / name, np.random.default_rng(1))


if __name__ == "__main__":
    main()

"""Times a whole CLI process that creates a table and runs its point query, with and without a filled index."""

import os
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

import engines
import report
from peer import create_table, sql_text
from suites import QUERIES, Data

RUNS = {"warm": 21, "empty": 3}


def timed(cli: Path, statements: list[str]) -> tuple[float, bytes]:
    start = time.perf_counter()
    done = subprocess.run([cli, "-q", "-c", *statements], check=True, stdout=subprocess.PIPE)
    return (time.perf_counter() - start) * 1e3, done.stdout


def measure(cli: Path, workload: str, table: Path, index: Path) -> list[str]:
    plain = [create_table("t", table), QUERIES[workload]["point"]]
    indexed = [f"SET fastscan.index_dir = {sql_text(index)}", *plain]
    engines.fill_page_cache({"t": table})
    _, expected = timed(cli, indexed)
    # Pages that are not yet on disk cannot be evicted.
    os.sync()
    size_kb = sum(part.stat().st_size for part in index.iterdir()) / 1e3
    lines = []
    for page_cache, runs in RUNS.items():
        without: list[float] = []
        with_index: list[float] = []
        for _ in range(runs):
            for statements, times in ((plain, without), (indexed, with_index)):
                if page_cache == "empty":
                    engines.evict({"t": table} | {part.name: part for part in index.iterdir()})
                milliseconds, rows = timed(cli, statements)
                if rows != expected:
                    raise engines.Failure(f"The rows of {workload} differ with and without the index")
                times.append(milliseconds)
        gain = median(without) / median(with_index)
        cells = [report.cell(without), report.cell(with_index), f"{gain:.1f}x", report.number(size_kb)]
        lines.append(f"| `{workload}` | {page_cache} | {' | '.join(cells)} |")
    return lines


def compare(cli: Path, data: Data) -> str:
    lines = [
        "| Table | Page cache | Without, ms | With a filled index, ms | Speed-up | Index, kB |",
        "|---|---|--:|--:|--:|--:|",
    ]
    for workload in ("wide", "many"):
        table = data.workload(workload)
        with tempfile.TemporaryDirectory(dir=data.root) as index:
            lines += measure(cli, workload, table, Path(index))
    return "\n".join(lines)

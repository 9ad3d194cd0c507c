#!/usr/bin/env python3
"""Time purging the reference Iceberg table with `fastscan purge`, its library, the `iceberg` crate and PyIceberg.

    cargo build --release --workspace --bin fastscan --example timed_purge
    benchmarks/iceberg_purge.py [RELEASE_DIR]

The table is built once, and put back and synced to disk before each run. `fastscan purge` is timed
as a whole process; the others are timed around the call alone. With strace installed, this also
counts the manifests that a purge opens and the data files that a lookup by `id` opens.
Needs numpy and pyiceberg[pyarrow,sql-sqlite].
"""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

TABLE_SCRIPT = Path(__file__).with_name("iceberg_table.py")
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", Path(__file__).parents[1] / "target"))


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def wall_seconds(*command: str | Path) -> float:
    start = time.perf_counter()
    run(*command)
    return time.perf_counter() - start


class Lake:
    """The table, and a copy to put it back from. Its paths are absolute, so it cannot move."""

    def __init__(self, scratch: Path, snapshots: int) -> None:
        self.folder = scratch / f"iceberg-{snapshots}" / "lake"
        self.catalog = self.folder / "catalog.db"
        self.pristine = self.folder.with_name("pristine")
        if not self.pristine.exists():
            shutil.rmtree(self.folder, ignore_errors=True)
            run(sys.executable, TABLE_SCRIPT, self.folder, f"--snapshots={snapshots}")
            self.folder.rename(self.pristine)

    def restore(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        shutil.copytree(self.pristine, self.folder)
        os.sync()

    def count_files(self) -> int:
        return sum(path.is_file() for path in (self.folder / "warehouse").rglob("*"))

    def purge_command(self, cli: Path) -> list[str]:
        return [str(cli), "purge", f"--catalog-uri=sqlite:///{self.catalog}", "db.events", "--yes"]


def compare(lake: Lake, cli: Path, example: Path, runs: int, pyiceberg_runs: int) -> None:
    def pyiceberg() -> float:
        return float(json.loads(run(sys.executable, TABLE_SCRIPT, lake.folder, "--purge"))["seconds"])

    contenders: dict[str, tuple[Callable[[], float], int]] = {
        "fastscan purge": (lambda: wall_seconds(*lake.purge_command(cli)), runs),
        "Purge::run": (lambda: float(run(example, "fastscan", lake.catalog)), runs),
        "drop_table_data": (lambda: float(run(example, "iceberg", lake.catalog)), runs),
        "PyIceberg": (pyiceberg, pyiceberg_runs),
    }
    times: dict[str, list[float]] = {}
    left = dict.fromkeys(contenders, 0)
    for index in range(max(runs, pyiceberg_runs)):
        for name, (purge, count) in contenders.items():
            if index < count:
                lake.restore()
                times.setdefault(name, []).append(purge())
                left[name] = max(left[name], lake.count_files())

    median = {name: statistics.median(seconds) for name, seconds in times.items()}
    print("| Seconds | Runs | Median | Fastest | Slowest | Files left |\n|---|--:|--:|--:|--:|--:|")
    for name, seconds in times.items():
        spread = f"{median[name]:.3f} | {min(seconds):.3f} | {max(seconds):.3f}"
        print(f"| {name} | {len(seconds)} | {spread} | {left[name]} |")
    print()
    for ours, theirs in [("fastscan purge", "PyIceberg"), ("Purge::run", "drop_table_data")]:
        if ours in median and theirs in median:
            print(f"{ours} is {median[theirs] / median[ours]:.1f}x as fast as {theirs}.")


def count_opens(lake: Lake, cli: Path) -> None:
    def opened(pattern: str, *command: str | Path) -> list[str]:
        trace = lake.folder.with_name("trace")
        run("strace", "--follow-forks", "--trace=open,openat,openat2", f"--output={trace}", *command)
        return re.findall(rf'"([^"]*{pattern})"', trace.read_text())

    lake.restore()
    current = max(lake.folder.rglob("*.metadata.json"))
    create = f"CREATE EXTERNAL TABLE t STORED AS ICEBERG LOCATION '{current}'"
    files = set(opened(r"\.parquet", cli, "-c", create, "-c", "SELECT * FROM t WHERE id = 12345"))
    print(f"WHERE id = 12345 opened {len(files)} of {len(list(lake.folder.rglob('*.parquet')))} data files.")
    manifests = opened(r"-m\d+\.avro", *lake.purge_command(cli))
    print(f"fastscan purge opened {len(set(manifests))} manifests {len(manifests)} times.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binaries", type=Path, nargs="?", default=TARGET / "release", metavar="RELEASE_DIR")
    parser.add_argument("--cli", type=Path, help="default: RELEASE_DIR/fastscan")
    parser.add_argument("--data", type=Path, metavar="DIR", help="keep the table here, for later runs")
    parser.add_argument("--snapshots", type=int, default=200, help="number of appends")
    parser.add_argument("--runs", type=int, default=9, help="purges by each contender but PyIceberg")
    parser.add_argument("--pyiceberg-runs", type=int, default=1, metavar="RUNS", help="purges by PyIceberg")
    args = parser.parse_args()
    cli = (args.cli or args.binaries / "fastscan").resolve()
    example = (args.binaries / "examples" / "timed_purge").resolve()
    for binary in cli, example:
        if not binary.is_file():
            sys.exit(
                f"{binary} is missing. Run: cargo build --release --workspace --bin fastscan --example timed_purge"
            )

    with tempfile.TemporaryDirectory() as scratch:
        lake = Lake(Path(args.data or scratch).resolve(), args.snapshots)
        compare(lake, cli, example, args.runs, args.pyiceberg_runs)
        if shutil.which("strace"):
            count_opens(lake, cli)
        else:
            print("strace is not on PATH, so opened files were not counted.")


if __name__ == "__main__":
    main()

"""The engines under test. Each measurement is a process of its own, so that its memory and disk reads are its own."""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from peer import create_table, sql_text

# The most that a user of stock DataFusion gains from larger caches.
TUNED = (
    "SET datafusion.runtime.metadata_cache_limit = '8G'",
    "SET datafusion.runtime.file_statistics_cache_limit = '8G'",
    "SET datafusion.runtime.list_files_cache_limit = '1G'",
)
PUSHDOWN = (
    "SET datafusion.execution.parquet.pushdown_filters = true",
    "SET datafusion.execution.parquet.reorder_filters = true",
)


@dataclass(frozen=True)
class Engine:
    # A Python package that peer.py drives, or "cli" for the fastscan binary.
    program: str
    settings: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    # So slow on wide tables that one round with one warm run has to do.
    slow: bool = False


# A repeat would otherwise find its pages decompressed and its matches known.
NO_DATA_CACHE = ("SET fastscan.data_cache_size = 0",)

ENGINES = {
    "fastscan": Engine("cli", NO_DATA_CACHE),
    # A control: how far it lands from `fastscan` is the machine's noise.
    "fastscan again": Engine("cli", NO_DATA_CACHE),
    "cached": Engine("cli"),
    "python": Engine("fastscan", NO_DATA_CACHE),
    "provider": Engine("provider"),
    "tuned": Engine("datafusion", TUNED),
    "tuned+pushdown": Engine("datafusion", TUNED + PUSHDOWN),
    "duckdb": Engine("duckdb", ("SET parquet_metadata_cache = true",)),
    "polars": Engine("polars"),
    "stock": Engine("datafusion", slow=True),
    "--stock": Engine("cli", flags=("--stock",)),
    "without footer": Engine("cli", flags=("--without", "footer"), slow=True),
    **{
        f"without {name}": Engine("cli", NO_DATA_CACHE, ("--without", name))
        for name in ("statistics", "nested", "uring")
    },
    **{
        f"filter {mode}": Engine(
            "cli",
            (
                *NO_DATA_CACHE,
                f"SET fastscan.row_filter = {mode}",
            ),
        )
        for mode in ("always", "never")
    },
}


@dataclass(frozen=True)
class Job:
    """Create `tables`, run `sql` a number of times, and then perhaps save the rows of `check`."""

    tables: dict[str, Path]
    sql: str
    runs: int
    check: tuple[str, Path] | None = None


@dataclass(frozen=True)
class Outcome:
    # The first includes creating the tables.
    seconds: list[float]
    peak_bytes: int
    disk_bytes: int
    output: str


class Failure(Exception):
    """An engine failed, or its rows are not the others'."""


class Inexpressible(Exception):
    """The engine's SQL cannot say this."""


def run(engine: Engine, cli: Path, job: Job) -> Outcome:
    if engine.program != "cli":
        request = {"program": engine.program, "settings": engine.settings, **vars(job)}
        command = [sys.executable, str(Path(__file__).with_name("peer.py")), json.dumps(request, default=str)]
        output, peak, disk = run_process(command)
        answer = json.loads(output)
        if "inexpressible" in answer:
            raise Inexpressible(answer["inexpressible"])
        return Outcome(answer["seconds"], peak, disk, "")

    tick = "SELECT CAST(now() AS BIGINT) AS clock_ns"
    creates = [create_table(name, path) for name, path in job.tables.items()]
    statements = [*engine.settings, tick, *creates, *[job.sql, tick] * job.runs]
    if job.check:
        statements.append(f"COPY ({job.check[0]}) TO {sql_text(job.check[1])} STORED AS PARQUET")
    output, peak, disk = run_process([str(cli), *engine.flags, "-q", "--format", "nd-json", "-c", *statements])
    clock = [json.loads(line)["clock_ns"] for line in output.splitlines() if line.startswith('{"clock_ns"')]
    return Outcome([(end - start) / 1e9 for start, end in pairwise(clock)], peak, disk, output)


def run_process(command: list[str]) -> tuple[str, int, int]:
    """Its output, its peak resident bytes and the bytes that it read from disk."""
    with tempfile.TemporaryFile("w+") as output, tempfile.NamedTemporaryFile("r") as usage:
        # A child's peak starts at its parent's size, so a small process stands in between.
        launcher = [sys.executable, "-S", "-c", LAUNCHER, usage.name]
        done = subprocess.run([*launcher, *command], stdout=output, stderr=subprocess.PIPE, text=True, check=False)
        if done.returncode:
            raise Failure(f"{command[0]} failed: {done.stderr.strip()}")
        output.seek(0)
        peak, blocks = map(int, usage.read().split())
        return output.read(), peak * (1 if sys.platform == "darwin" else 1024), blocks * 512


LAUNCHER = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "w") as report:
    print(usage.ru_maxrss, usage.ru_inblock, file=report)
sys.exit(status != 0)
"""


def files(tables: dict[str, Path]) -> list[Path]:
    return [path for table in tables.values() for path in (table.rglob("*.parquet") if table.is_dir() else [table])]


def evict(tables: dict[str, Path]) -> None:
    """Drop the tables' contents from the page cache. Directories and inodes stay cached."""
    for path in files(tables):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def fill_page_cache(tables: dict[str, Path]) -> None:
    for path in files(tables):
        path.read_bytes()

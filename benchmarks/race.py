#!/usr/bin/env python3
"""Race the project's CLI against its peers on `logs`, and check that the rows agree.

    race.py DATA_DIR --cli COMMAND [--python] [--queries NAME ...] [--set 'fastscan.OPTION = VALUE' ...]

Prints one JSON object per line, in ms. `first` is a new session: creating the table plus one query.
`fresh` is the median of later queries, each with a constant not seen before. `repeat` is the
median of the last query run again. Needs duckdb, polars and pyarrow.
"""

import argparse
import json
import math
import shlex
import statistics
import subprocess
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import duckdb
import polars as pl
import pyarrow.parquet as pq
from polars import col

from engines import PUSHDOWN, TUNED
from peer import create_table

# `execute` is the faster call for results this small.
warnings.filterwarnings("ignore", "Arrow output on a DB-API result")

CONSTANTS = (11, 12, 13, 14, 15, 16, 16, 16, 16)
FRESH, REPEAT = slice(1, 6), slice(6, None)

Rows = list[dict[str, Any]]
Result = tuple[list[float], Rows]  # each run's seconds, and the last one's rows


@dataclass(frozen=True)
class Query:
    """`{n}` is the run's constant, and `{trace}` an id that depends on it."""

    sql: str
    polars: Callable[[pl.LazyFrame, int, str], pl.LazyFrame] | None = None


QUERIES = {
    "needle": Query(
        "SELECT * FROM t WHERE trace_id = '{trace}'",
        lambda t, n, trace: t.filter(col("trace_id") == trace),
    ),
    "codes": Query(
        "SELECT count(*) AS n, sum(bytes) AS b FROM t WHERE level = 'ERROR' AND resource['service'] = 'service-{n}'",
        lambda t, n, _: t.filter(col("level") == "ERROR", col("resource").struct["service"] == f"service-{n}").select(
            n=pl.len(), b=col("bytes").sum()
        ),
    ),
    "user": Query(
        "SELECT id, level, bytes FROM t WHERE user_id IN ({n}, 1{n}, 10{n})",
        lambda t, n, _: t.filter(col("user_id").is_in([n, 100 + n, 1000 + n])).select("id", "level", "bytes"),
    ),
    "half": Query(
        "SELECT level, count(*) AS n, max(user_id) AS u FROM t WHERE bytes < 25{n} GROUP BY level",
        lambda t, n, _: t.filter(col("bytes") < 2500 + n).group_by("level").agg(n=pl.len(), u=col("user_id").max()),
    ),
    "search": Query(
        "SELECT count(*) AS n FROM t WHERE body LIKE '%timeout E{n}%'",
        lambda t, n, _: t.filter(col("body").str.contains(f"timeout E{n}", literal=True)).select(n=pl.len()),
    ),
    "largest": Query(
        "SELECT * FROM t WHERE bytes > {n} ORDER BY user_id DESC NULLS LAST, id LIMIT 10",
        lambda t, n, _: (
            t.filter(col("bytes") > n).sort("user_id", "id", descending=[True, False], nulls_last=True).head(10)
        ),
    ),
    "outliers": Query(
        "SELECT id, trace_id FROM t WHERE duration_ms > 50{n}",
        lambda t, n, _: t.filter(col("duration_ms") > 5000 + n).select("id", "trace_id"),
    ),
    "map filter": Query("SELECT count(*) AS n, sum(bytes) AS b FROM t WHERE attributes['tenant'] = 'tenant-19{n}'"),
    "map group": Query("SELECT attributes['region'] AS r, count(*) AS n FROM t WHERE bytes > {n} GROUP BY 1"),
    "unnest": Query(
        "SELECT e['name'] AS name, count(*) AS n FROM (SELECT unnest(events) AS e FROM t) "
        "WHERE e['code'] = {n} GROUP BY 1",
        lambda t, n, _: (
            t.select(col("events").list.eval(pl.struct(pl.element().struct["name"], pl.element().struct["code"])))
            .explode("events")
            .unnest("events")
            .filter(col("code") == n)
            .group_by("name")
            .agg(n=pl.len())
        ),
    ),
    "first item": Query(
        "SELECT count(*) AS n FROM t WHERE events[1]['code'] = {n}",
        lambda t, n, _: t.filter(col("events").list.get(0, null_on_oob=True).struct["code"] == n).select(n=pl.len()),
    ),
}


def constants(folder: Path) -> list[tuple[int, str]]:
    traces = pq.read_table(max(folder.glob("*.parquet")), columns=["trace_id"])["trace_id"]
    return [(n, traces[n * 5_003].as_py()) for n in CONSTANTS]


def timed(open_table: Callable[[], object], run: Callable[[int, str], Any], folder: Path) -> Result:
    values, clock = constants(folder), [time.perf_counter()]
    open_table()
    for n, trace in values:
        table = run(n, trace)
        clock.append(time.perf_counter())
    return [end - start for start, end in pairwise(clock)], table.to_pylist()


def duck(folder: Path, query: Query) -> Result | None:
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute("SET parquet_metadata_cache = true; SET enable_progress_bar = false")
    return timed(
        lambda: connection.read_parquet(f"{folder}/*.parquet").create_view("t"),
        lambda n, trace: connection.execute(query.sql.format(n=n, trace=trace)).to_arrow_table(),
        folder,
    )


def polars(folder: Path, query: Query) -> Result | None:
    plan, table = query.polars, pl.scan_parquet(f"{folder}/*.parquet")
    return timed(table.collect_schema, lambda *run: plan(table, *run).collect().to_arrow(), folder) if plan else None


def package(settings: list[str], folder: Path, query: Query) -> Result | None:
    import fastscan

    db = fastscan.connect()
    for setting in settings:
        db.sql(setting)
    return timed(
        lambda: db.register_parquet("t", folder),
        lambda n, trace: db.sql(query.sql.format(n=n, trace=trace)).to_arrow(),
        folder,
    )


def cli(command: str, settings: Sequence[str], folder: Path, query: Query) -> Result | None:
    """Timed by the program's own `now()` between statements."""
    tick = "SELECT CAST(now() AS BIGINT) AS clock_ns"
    runs = [statement for n, trace in constants(folder) for statement in (query.sql.format(n=n, trace=trace), tick)]
    statements = [*settings, tick, create_table("t", folder), *runs]
    arguments = [*shlex.split(command), "-q", "--format", "nd-json", "--maxrows", "inf", "-c", *statements]
    lines = [json.loads(line) for line in subprocess.check_output(arguments).splitlines() if line.strip()]
    ticks = [position for position, line in enumerate(lines) if "clock_ns" in line]
    seconds = [(lines[end]["clock_ns"] - lines[start]["clock_ns"]) / 1e9 for start, end in pairwise(ticks)]
    return seconds, lines[ticks[-2] + 1 : ticks[-1]]


def summary(rows: Rows) -> list[str]:
    """The columns that every engine prints alike."""
    plain = ("id", "trace_id", "level", "bytes", "name", "r", "n", "b", "u")
    return sorted(repr([str(row[name]) for name in plain if row.get(name) is not None]) for row in rows)


def race(command: str, settings: list[str], folder: Path, query: Query, python: bool) -> dict[str, dict[str, float]]:
    """Each engine's figures. `settings` are ours alone, and `stock` is the same program without the plug-ins."""
    settings = [f"SET {setting}" for setting in settings]
    engines: dict[str, Callable[[Path, Query], Result | None]] = {
        "fastscan": partial(cli, command, settings),
        **({"python": partial(package, settings)} if python else {}),
        "stock": partial(cli, f"{command} --stock", TUNED),
        "stock+pushdown": partial(cli, f"{command} --stock", TUNED + PUSHDOWN),
        "duckdb": duck,
        "polars": polars,
    }
    results = {name: result for name, engine in engines.items() if (result := engine(folder, query))}
    expected = summary(results["duckdb"][1])
    if wrong := [name for name, (_, rows) in results.items() if summary(rows) != expected]:
        raise SystemExit(f"{wrong} differ from DuckDB on {query.sql}")
    return {
        name: {
            "first": round(seconds[0] * 1e3, 1),
            "fresh": round(statistics.median(seconds[FRESH]) * 1e3, 1),
            "repeat": round(statistics.median(seconds[REPEAT]) * 1e3, 1),
        }
        for name, (seconds, _) in results.items()
    }


def speedup(figures: dict[str, dict[str, float]], phase: str) -> float:
    """The fastest peer's time over ours."""
    best = min(
        (times[phase] for name, times in figures.items() if name not in ("fastscan", "python")), default=math.nan
    )
    return best / figures["fastscan"][phase]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cli", metavar="COMMAND", required=True)
    parser.add_argument("--queries", nargs="*", choices=QUERIES, default=list(QUERIES))
    parser.add_argument("--set", nargs="*", default=[], metavar="SETTING")
    parser.add_argument("--python", action="store_true", help="also time the fastscan package, which must be installed")
    args = parser.parse_args()
    for name in args.queries:
        figures = race(args.cli, args.set, args.data.resolve() / "logs", QUERIES[name], args.python)
        ratios = {phase: round(speedup(figures, phase), 2) for phase in ("first", "fresh", "repeat")}
        print(json.dumps({"query": name, "speedup": ratios, **figures}), flush=True)


if __name__ == "__main__":
    main()

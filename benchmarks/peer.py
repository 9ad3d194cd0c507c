"""Runs one job of engines.py in a peer's Python package, and prints the seconds that each run took."""

import json
import sys
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

# Runs a statement to its end, and returns a function that gives its rows as an Arrow table.
Execute = Callable[[str], Callable[[], Any]]
Open = Callable[[str, Path], object]


def sql_text(value: object) -> str:
    return "'" + str(value).replace("'", "''") + "'"


def create_table(name: str, path: Path) -> str:
    location = f"{path}/" if path.is_dir() else path
    return f"CREATE EXTERNAL TABLE {name} STORED AS PARQUET LOCATION {sql_text(location)}"


def pattern(path: Path) -> str:
    return f"{path}/**/*.parquet" if path.is_dir() else str(path)


def datafusion_session(context: Any = None) -> tuple[Open, Execute]:
    import datafusion
    import pyarrow as pa

    context = context or datafusion.SessionContext()

    def execute(sql: str) -> Callable[[], Any]:
        frame = context.sql(sql)
        batches = frame.collect()
        return lambda: pa.Table.from_batches(batches) if batches else frame.schema().empty_table()

    return lambda name, path: execute(create_table(name, path)), execute


def duckdb_session() -> tuple[Open, Execute]:
    import duckdb

    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.sql("SET enable_progress_bar = false")

    def execute(sql: str) -> Callable[[], Any]:
        # Faster than `connection.sql`, for results this small.
        rows = connection.execute(sql).to_arrow_table()
        return lambda: rows

    return lambda name, path: execute(f"CREATE VIEW {name} AS FROM read_parquet({sql_text(pattern(path))})"), execute


def polars_session() -> tuple[Open, Execute]:
    import re

    import polars as pl

    context = pl.SQLContext()

    def execute(sql: str) -> Callable[[], Any]:
        # Polars reaches into a struct with dots, and wants a name of its own for each output column.
        sql = re.sub(r"\['(\w+)'\]", r".\1", sql)
        sql = re.sub(r"\b(min|max|avg|sum)\([\w.]+\)(?=,| FROM)", lambda call: f"{call[0]} AS c{call.start()}", sql)
        try:
            plan = context.execute(sql.removeprefix("EXPLAIN ANALYZE "), eager=False)
            if sql.startswith("EXPLAIN ANALYZE "):
                # Polars would only print the plan, so its rows are streamed and dropped instead.
                plan.sink_batches(lambda _: None)
                return lambda: None
            return plan.collect().to_arrow
        except pl.exceptions.PolarsError as error:
            raise NotImplementedError(error) from error

    return lambda name, path: context.register(name, pl.scan_parquet(pattern(path))), execute


def fastscan_session() -> tuple[Open, Execute]:
    import fastscan

    db = fastscan.connect()

    def execute(sql: str) -> Callable[[], Any]:
        rows = db.sql(sql).to_arrow()
        return lambda: rows

    return db.register_parquet, execute


def provider_session() -> tuple[Open, Execute]:
    """Our tables in a session of the datafusion package."""
    import datafusion

    import fastscan

    context, db = datafusion.SessionContext(), fastscan.connect()

    def open_table(name: str, path: Path) -> None:
        db.register_parquet(name, path)
        context.register_table(name, db.table_provider(name))

    return open_table, datafusion_session(context)[1]


SESSIONS: dict[str, Callable[[], tuple[Open, Execute]]] = {
    "datafusion": datafusion_session,
    "duckdb": duckdb_session,
    "polars": polars_session,
    "fastscan": fastscan_session,
    "provider": provider_session,
}


def run(job: dict[str, Any]) -> list[float]:
    # Imported before the clock starts, since the engines load it on their first result.
    import pyarrow.parquet as pq

    open_table, execute = SESSIONS[job["program"]]()
    for setting in job["settings"]:
        execute(setting)
    clock = [time.perf_counter()]
    for name, path in job["tables"].items():
        open_table(name, Path(path))
    for _ in range(job["runs"]):
        execute(job["sql"])
        clock.append(time.perf_counter())
    if job["check"]:
        sql, path = job["check"]
        rows = execute(sql)()
        pq.write_table(rows.rename_columns([f"c{position}" for position in range(rows.num_columns)]), path)
    return [end - start for start, end in pairwise(clock)]


if __name__ == "__main__":
    try:
        print(json.dumps({"seconds": run(json.loads(sys.argv[1]))}))
    except NotImplementedError as reason:
        print(json.dumps({"inexpressible": str(reason)}))

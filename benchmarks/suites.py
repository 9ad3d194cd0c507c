"""The queries of each suite, the tables that they read and the engines that run them."""

import json
import re
import subprocess
import sys
import tomllib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

import generate

HERE = Path(__file__).parent
QUERIES = tomllib.loads((HERE / "queries.toml").read_text())
PEERS = ("tuned", "tuned+pushdown", "duckdb", "polars")
CONTROL = "fastscan again"
LEFT_OUT = tuple(f"without {name}" for name in ("footer", "statistics", "nested", "uring"))
TPCH_TABLES = ("customer", "lineitem", "nation", "orders", "part", "partsupp", "region", "supplier")


@dataclass(frozen=True)
class Case:
    name: str
    tables: dict[str, Path]
    sql: str
    # The speed-up is over the fastest of these.
    rivals: tuple[str, ...] = PEERS
    also: tuple[str, ...] = ()
    uncached: bool = False
    # The rivals do much the same work as fastscan, so telling them apart takes more rounds.
    close: bool = False
    # For a result too large to hold: it is drained by EXPLAIN ANALYZE, and only the rows that pass this are compared.
    sample: str | None = None

    @property
    def timed_sql(self) -> str:
        return f"EXPLAIN ANALYZE {self.sql}" if self.sample else self.sql

    @property
    def checked_sql(self) -> str:
        return f"SELECT * FROM ({self.sql}) WHERE {self.sample}" if self.sample else self.sql


@dataclass(frozen=True)
class Data:
    """Tables that are written on first use."""

    root: Path
    scale: float
    seed: int

    def folder(self, name: str, write: Callable[[], object]) -> Path:
        done = self.root / f"{name}.done"
        if not done.exists():
            print(f"Writing {self.root / name}", file=sys.stderr)
            write()
            done.touch()
        return self.root / name

    def workload(self, name: str) -> Path:
        return self.folder(name, lambda: generate.WORKLOADS[name](self.root, self.rng(), self.scale))

    def grid(self, files: int, columns: int, rows: int) -> Path:
        name = f"grid_{files}x{columns}x{rows}"
        return self.folder(name, lambda: generate.grid(self.root / name, self.rng(), files, columns, rows))

    def tpch(self) -> dict[str, Path]:
        program = Path(sys.executable).with_name("tpchgen-cli")
        command = [str(program), "parquet", "-s", str(self.scale), f"--output-dir={self.root / 'tpch'}"]
        folder = self.folder("tpch", lambda: subprocess.run(command, check=True))
        return {table: folder / f"{table}.parquet" for table in TPCH_TABLES}

    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)


def reference(workload: str, data: Data) -> Iterator[Case]:
    also = ("cached", "python", "provider", "stock", *LEFT_OUT)
    for name, query in QUERIES[workload].items():
        sql = query if isinstance(query, str) else query["sql"]
        yield Case(name, {"t": data.workload(workload)}, sql, also=also, uncached=True)


def shapes(data: Data) -> Iterator[Case]:
    for workload, queries in QUERIES["shapes"].items():
        for name, sql in queries.items():
            yield Case(f"{workload} {name}", {"t": data.workload(workload)}, sql)


def tpch(data: Data) -> Iterator[Case]:
    """The queries are read from the datafusion-sqllogictest crate."""
    command = ["cargo", "metadata", "--format-version=1"]
    packages = json.loads(subprocess.run(command, cwd=HERE, check=True, stdout=subprocess.PIPE).stdout)["packages"]
    crate = next(Path(p["manifest_path"]).parent for p in packages if p["name"] == "datafusion-sqllogictest")
    tables = data.tpch()
    for number in range(1, 23):
        record = (crate / f"test_files/tpch/answers/q{number}.slt.part").read_text()
        sql = re.findall(r"^query \w+.*?\n(.*?);?\s*^----", record, re.DOTALL | re.MULTILINE)[0]
        used = {name: path for name, path in tables.items() if re.search(rf"\b{name}\b", sql)}
        yield Case(
            f"q{number}", used, sql, rivals=("--stock",), also=(CONTROL, "cached", "duckdb", "polars"), close=True
        )


def ordinary(data: Data) -> Iterator[Case]:
    """Queries that leave little or nothing to skip."""
    yield Case("wide *", {"t": data.workload("wide")}, "SELECT * FROM t", sample="id % 9973 = 0")
    table = {"t": data.grid(1, 10, int(2_000_000 * data.scale))}
    one_file = partial(Case, tables=table, also=(CONTROL, "--stock"), close=True)
    yield one_file("one file *", sql="SELECT * FROM t", sample="id % 9973 = 0")
    for name in ("point", "filter", "group"):
        yield one_file(f"one file {name}", sql=QUERIES["wide"][name])


def selectivity(data: Data) -> Iterator[Case]:
    """`l_partkey` is uniform, so the rows that pass are scattered and statistics prune nothing."""
    rivals = (*PEERS, "filter never")
    sample = "l_orderkey % 97 = 0 AND l_orderkey < 1e6"
    for width, columns in (("narrow", "l_orderkey, l_extendedprice"), ("wide", "*")):
        for percent in (0.01, 0.1, 1, 3, 10, 50, 100):
            sql = f"SELECT {columns} FROM t WHERE l_partkey <= {round(2_000 * data.scale * percent)}"
            table = {"t": data.tpch()["lineitem"]}
            yield Case(f"{width} {percent}%", table, sql, rivals=rivals, also=(CONTROL,), close=True, sample=sample)


def growth(data: Data) -> Iterator[Case]:
    sql, rivals = "SELECT service, latency FROM t WHERE id = 1234", ("tuned", "duckdb", "polars")
    for columns in (10, 100, 1_000, 10_000):
        yield Case(f"{columns:,} columns", {"t": data.grid(64, columns, 100)}, sql, rivals=rivals)
    for files in (int(count * data.scale) for count in (100, 1_000, 10_000, 100_000)):
        yield Case(f"{files:,} files", {"t": data.grid(files, 10, 100)}, sql, rivals=rivals)


SUITES: dict[str, Callable[[Data], Iterator[Case]]] = {
    **{name: partial(reference, name) for name in generate.WORKLOADS},
    **{suite.__name__: suite for suite in (shapes, tpch, ordinary, selectivity, growth)},
}

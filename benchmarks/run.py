#!/usr/bin/env python3
"""Time fastscan and its peers side by side, check that their rows agree, and write JSON, tables and a chart."""

import argparse
import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import engines
import new_process
import report
import rows
from engines import ENGINES, Job
from suites import CONTROL, SUITES, Case, Data

HERE = Path(__file__).resolve().parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", HERE.parent / "target"))
# How many times the usual rounds a close race gets.
CLOSE_ROUNDS = 3


def turns(names: list[str], rounds: int, close: Collection[str] = ()) -> Iterator[tuple[int, str]]:
    """Each round starts with another engine, so that a drift in the machine's speed favours none.

    The engines in `close` go on for more rounds.
    """
    for number in range(rounds * CLOSE_ROUNDS):
        playing = [name for name in names if number < rounds or name in close]
        first = number % max(1, len(playing))
        for name in playing[first:] + playing[:first]:
            if number == 0 or not ENGINES[name].slow:
                print(".", end="", file=sys.stderr, flush=True)
                yield number, name


def measure(case: Case, args: argparse.Namespace, saved: Path) -> report.Samples:
    """The first round also saves each engine's rows, which must agree."""
    cli = args.release / "fastscan"
    names = ["fastscan", *(name for name in (*case.rivals, *case.also) if args.engines is None or name in args.engines)]
    samples: report.Samples = defaultdict(lambda: defaultdict(list))
    results = {}
    engines.fill_page_cache(case.tables)
    close = ("fastscan", CONTROL, *case.rivals) if case.close else ()
    for number, name in turns(names, args.rounds, close):
        runs = 2 if ENGINES[name].slow else 1 + args.runs
        job = Job(case.tables, case.timed_sql, runs, None if number else (case.checked_sql, saved))
        try:
            outcome = engines.run(ENGINES[name], cli, job)
        except engines.Inexpressible as reason:
            print(f"({name} cannot express it: {reason})", end="", file=sys.stderr)
            names.remove(name)
            continue
        if job.check:
            results[name] = rows.read(saved)
            saved.unlink()
            if difference := rows.difference(results["fastscan"], results[name]):
                raise engines.Failure(f"fastscan and {name} differ: {difference}")
        samples[name]["first_ms"].append(outcome.seconds[0] * 1e3)
        samples[name]["warm_ms"].extend(seconds * 1e3 for seconds in outcome.seconds[1:])
        samples[name]["peak_mb"].append(outcome.peak_bytes / 1e6)
    for _, name in turns(names, args.uncached_rounds if case.uncached else 0):
        engines.evict(case.tables)
        outcome = engines.run(ENGINES[name], cli, Job(case.tables, case.timed_sql, 1))
        samples[name]["uncached_ms"].append(outcome.seconds[0] * 1e3)
        samples[name]["disk_mb"].append(outcome.disk_bytes / 1e6)
    return samples


def statistics_kb(case: Case, cli: Path) -> float:
    """The size of the listing and the statistics that the query leaves in the cache."""
    output = engines.run(ENGINES["fastscan"], cli, Job(case.tables, f"EXPLAIN ANALYZE {case.sql}", 1)).output
    number, unit = re.findall(r"statistics_bytes=([\d.]+) ?([KMG]?)", output)[0]
    return float(number) * 1024 ** " KMG".index(unit or " ") / 1e3


def programs(release: Path, data: Path) -> dict[str, list[str]]:
    """The suites that are programs of their own, and print their own tables."""
    cargo = ["cargo", "bench", "--quiet", "--workspace", "--bench"]
    return {
        "store": [*cargo, "store"],
        "purge": [sys.executable, str(HERE / "iceberg_purge.py"), str(release)],
        "scaling": [sys.executable, str(HERE / "scaling.py"), str(release / "fastscan"), str(data)],
        "decode": [*cargo, "decode", "--", "--noplot"],
        "planning": [*cargo, "planning", "--", "--noplot"],
    }


@contextmanager
def step(name: str, results: report.Results, folder: Path) -> Iterator[None]:
    """Saves the results afterwards. A failure is recorded, so that it does not cost the rest of a long run."""
    print(name, end=" ", file=sys.stderr, flush=True)
    try:
        yield
    except (engines.Failure, subprocess.CalledProcessError) as error:
        print(f"FAILED: {error}", end="", file=sys.stderr)
        results["failures"].append(f"{name}: {error}")
    print(file=sys.stderr)
    (folder / "results.json").write_text(json.dumps(results, indent=1))


def main() -> None:
    all_suites = [*SUITES, "index", *programs(TARGET, TARGET)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=all_suites, help=f"any of {', '.join(all_suites)}; default: all")
    parser.add_argument("--only", default="", metavar="REGEX", help="run only the queries with such a name")
    parser.add_argument("--engines", nargs="*", choices=ENGINES, metavar="NAME", help="run only these beside fastscan")
    parser.add_argument("--rounds", type=int, default=3, help="processes for each engine; tripled in a close race")
    parser.add_argument("--uncached-rounds", type=int, default=1, help="the same with an empty page cache; needs Linux")
    parser.add_argument("--runs", type=int, default=5, help="warm runs in each process")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the size of the tables")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--out", type=Path, default=TARGET / "benchmarks", help="where the tables and results go")
    parser.add_argument("--release", type=Path, default=TARGET / "release", help="the folder that holds fastscan")
    args = parser.parse_args()
    if unknown := set(args.suites) - set(all_suites):
        parser.error(f"no such suite: {', '.join(sorted(unknown))}")
    if min(args.rounds, args.runs, args.scale) <= 0:
        parser.error("--rounds, --runs and --scale must be positive")

    data = Data(args.out.resolve() / f"data-scale-{args.scale:g}-seed-{args.seed}", args.scale, args.seed)
    data.root.mkdir(parents=True, exist_ok=True)
    versions = {package: version(package) for package in ("datafusion", "duckdb", "polars")}
    results: report.Results = {
        "cores": os.cpu_count(),
        "peers": versions,
        "queries": [],
        "programs": {},
        "failures": [],
    }
    for suite in args.suites:
        if suite in SUITES:
            cases = [case for case in SUITES[suite](data) if re.search(args.only, case.name)]
            # Pages that are not yet on disk cannot be evicted.
            os.sync()
            for number, case in enumerate(cases, 1):
                with step(f"{suite} {number}/{len(cases)} {case.name}", results, args.out):
                    samples = measure(case, args, args.out.resolve() / "rows.parquet")
                    if suite == "growth":
                        samples["fastscan"]["statistics_kb"] = [statistics_kb(case, args.release / "fastscan")]
                    results["queries"].append(
                        {"suite": suite, "name": case.name, "rivals": case.rivals, "samples": samples}
                    )
        elif suite == "index":
            with step(suite, results, args.out):
                results["programs"][suite] = new_process.compare(args.release / "fastscan", data)
        else:
            with step(suite, results, args.out):
                results["programs"][suite] = subprocess.check_output(
                    programs(args.release, data.root)[suite], cwd=HERE, text=True
                )
    report.write(results, args.out)
    if results["failures"]:
        raise SystemExit("\n".join(["These failed, and have no figures:", *results["failures"]]))


if __name__ == "__main__":
    main()

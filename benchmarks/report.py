#!/usr/bin/env python3
"""Turns a results.json into Markdown tables and a chart, in the same folder."""

import json
import sys
from html import escape
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

# For each engine and figure, the values that were measured.
Samples = dict[str, dict[str, list[float]]]
Results = dict[str, Any]
Query = dict[str, Any]

FIGURES = {
    "warm_ms": "Warm, ms",
    "first_ms": "First run, ms",
    "uncached_ms": "Uncached, ms",
    "disk_mb": "Read from disk, MB",
    "peak_mb": "Peak memory, MB",
    "statistics_kb": "Listing and statistics, kB",
}


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.1f}"


def cell(values: list[float]) -> str:
    """The median, and half of the range as a share of it."""
    if not values:
        return "-"
    middle = median(values)
    spread = f" ±{(max(values) - min(values)) / 2 / middle:.0%}" if len(values) > 1 and middle else ""
    return number(middle) + spread


def best_rival(query: Query, figure: str) -> float | None:
    rivals = [query["samples"].get(name, {}).get(figure) for name in query["rivals"]]
    return min((median(values) for values in rivals if values), default=None)


def gain(query: Query, figure: str) -> float | None:
    ours, theirs = median(query["samples"]["fastscan"][figure]), best_rival(query, figure)
    return theirs / ours if theirs and ours else None


def table(queries: list[Query], figure: str) -> list[str]:
    names = list(dict.fromkeys(name for q in queries for name, found in q["samples"].items() if found.get(figure)))
    if not names:
        return []
    lines = [
        f"| {FIGURES[figure]} | {' | '.join(names)} | Best rival / fastscan |",
        "|---" + "|--:" * (len(names) + 1) + "|",
    ]
    gains = [gain(query, figure) for query in queries]
    for query, ratio in zip(queries, gains, strict=True):
        cells = [cell(query["samples"].get(name, {}).get(figure, [])) for name in names]
        lines.append(f"| {query['name']} | {' | '.join(cells)} | {f'{ratio:.2f}' if ratio else '-'} |")
    if queries[0]["suite"] == "tpch" and figure.endswith("_ms"):
        times = [[query["samples"].get(name, {}).get(figure) for query in queries] for name in names]
        totals = [number(sum(map(median, each))) if all(each) else "-" for each in times]
        lines.append(f"| Total | {' | '.join(totals)} | |")
    if known := [ratio for ratio in gains if ratio]:
        lines.append(f"| Geometric mean {'| ' * len(names)}| {geometric_mean(known):.2f} |")
    return [*lines, ""]


def markdown(results: Results) -> str:
    lines = []
    if failures := results["failures"]:
        lines += ["## Failures", "", "Totals and means leave these out.", "", *(f"- {text}" for text in failures), ""]
    for suite in dict.fromkeys(query["suite"] for query in results["queries"]):
        queries = [query for query in results["queries"] if query["suite"] == suite]
        lines += [f"## {suite}", "", f"Rivals: {', '.join(queries[0]['rivals'])}.", ""]
        lines += [line for figure in FIGURES for line in table(queries, figure)]
    for suite, output in results["programs"].items():
        lines += [f"## {suite}", "", "```text", output.strip(), "```", ""]
    return "\n".join(lines)


def chart(queries: list[Query]) -> str:
    """Bars of the speed-up over the best rival: first runs on the left, warm runs on the right."""
    label_width, panel, row = 150, 330, 22
    width, height = label_width + 2 * panel, 66 + row * len(queries)
    parts = [f'<rect width="{width}" height="{height}" fill="white"/>']
    for position, query in enumerate(queries):
        label = escape(f"{query['suite']} {query['name']}")
        parts.append(f'<text x="{label_width - 10}" y="{49 + row * position}" text-anchor="end">{label}</text>')
    for left, figure, title in ((label_width, "first_ms", "First run"), (label_width + panel, "warm_ms", "Warm")):
        gains = [gain(query, figure) or 0 for query in queries]
        unit = (panel - 130) / max(1, *gains)
        parts.append(f'<text x="{left}" y="22" font-weight="bold">{title}: times faster than the best rival</text>')
        for position, (query, ratio) in enumerate(zip(queries, gains, strict=True)):
            top, ours = 36 + row * position, number(median(query["samples"]["fastscan"][figure]))
            parts.append(f'<rect x="{left}" y="{top}" width="{ratio * unit:.1f}" height="17" fill="#2b6cb0"/>')
            note = f'{ratio:.1f}x <tspan fill="#666">({ours} ms)</tspan>'
            parts.append(f'<text x="{left + max(1, ratio) * unit + 6:.1f}" y="{top + 13}">{note}</text>')
        parts.append(f'<path d="M{left + unit:.1f} 32V{height - 30}" stroke="#dd6b20" stroke-dasharray="3"/>')
        parts.append(f'<text x="{left + unit:.1f}" y="{height - 14}" text-anchor="middle" fill="#dd6b20">1x</text>')
    font = 'font-family="sans-serif" font-size="13"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" {font}>'
    return "\n".join([head, *parts, "</svg>", ""])


def write(results: Results, folder: Path) -> None:
    tables = markdown(results)
    (folder / "results.md").write_text(tables)
    headline = [query for query in results["queries"] if query["suite"] in ("wide", "nested", "many")]
    if queries := headline or results["queries"]:
        (folder / "speedup.svg").write_text(chart(queries))
    print(tables)
    print(f"The results are in {folder}", file=sys.stderr)


if __name__ == "__main__":
    path = Path(sys.argv[1])
    write(json.loads(path.read_text()), path.parent)

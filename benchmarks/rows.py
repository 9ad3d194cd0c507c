"""Compares results from engines that name, type and order them differently."""

import math
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq


def flatten(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return [leaf for field in value.values() for leaf in flatten(field)]
    return [float(value) if isinstance(value, Decimal) else value]


def read(path: Path) -> list[list[Any]]:
    """The rows as lists of leaves, in an order that rounding errors do not change."""
    rows = [flatten(row) for row in pq.ParquetFile(path).read().to_pylist()]
    exact = [[str(value) for value in row if not isinstance(value, float)] for row in rows]
    floats = [[value for value in row if isinstance(value, float)] for row in rows]
    return [rows[at] for at in sorted(range(len(rows)), key=lambda at: (exact[at], floats[at]))]


def same_value(ours: Any, theirs: Any) -> bool:
    # Sums depend on their order, and DataFusion cuts the average of a decimal at six places.
    if isinstance(ours, float) and isinstance(theirs, float):
        return math.isclose(ours, theirs, rel_tol=1e-9, abs_tol=1e-5)
    return bool(ours == theirs)


def difference(ours: list[list[Any]], theirs: list[list[Any]]) -> str | None:
    if len(ours) != len(theirs):
        return f"{len(ours)} rows against {len(theirs)}"
    for left, right in zip(ours, theirs, strict=True):
        if len(left) != len(right) or not all(map(same_value, left, right)):
            return f"{left} against {right}"
    return None

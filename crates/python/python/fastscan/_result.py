"""The rows of a statement."""

from __future__ import annotations

import html
from typing import TYPE_CHECKING, Any

from fastscan import _native
from fastscan.errors import PlanError

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow

_SHOWN_ROWS = 20


class Result:
    """The rows of a statement. A query runs again each time that they are asked for.

    pyarrow, Polars, pandas and DuckDB take it as it is, and read it batch by batch.
    """

    def __init__(self, query: _native.Query) -> None:
        self._query = query

    @property
    def columns(self) -> list[str]:
        """The names of the columns."""
        return self._query.columns()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Start the query, as an Arrow stream. The columns keep their own types."""
        return self._query.stream_capsule()

    def __arrow_c_schema__(self) -> object:
        """The Arrow schema of the rows."""
        return self._query.schema_capsule()

    def _collected(self) -> Result:
        # A stream carries only an error's message, where this raises it with its type.
        return Result(self._query.collect())

    def to_arrow(self) -> pyarrow.Table:
        """All rows, as a pyarrow table."""
        import pyarrow

        return pyarrow.table(self._collected())

    def to_polars(self) -> polars.DataFrame:
        """All rows, as a Polars frame."""
        import polars

        return polars.DataFrame(self._collected())

    def to_pandas(self) -> pandas.DataFrame:
        """All rows, as a pandas frame. This needs pyarrow too."""
        return self.to_arrow().to_pandas()

    def fetchall(self) -> list[tuple[Any, ...]]:
        """All rows, as tuples of Python values. Times are cut to microseconds, and those with a zone are in UTC."""
        return self._query.rows()

    def explain(self, analyze: bool = False) -> str:
        """The query's plan. With `analyze`, the query runs, and the plan has its metrics."""
        plan = self._query.explain(analyze)
        if plan is None:
            raise PlanError("The statement has already run. Put EXPLAIN before it to see its plan")
        return "\n".join(text for _, text in plan.rows())

    def _head(self, limit: int) -> tuple[list[list[str]], str]:
        """The first rows as text, and a note if there are more."""
        rows = self._query.texts(limit + 1)
        texts = [["NULL" if value is None else value for value in row] for row in rows[:limit]]
        return texts, f"Only the first {limit} rows are shown." if len(rows) > limit else ""

    def show(self, limit: int = _SHOWN_ROWS) -> None:
        """Print the first `limit` rows as a table."""
        rows, note = self._head(limit)
        # A control character would act on the terminal.
        cells = [
            [["".join(c if c.isprintable() else repr(c)[1:-1] for c in line) for line in v.split("\n")] for v in row]
            for row in [self.columns, *rows]
        ]
        widths = [max(len(line) for cell in column for line in cell) for column in zip(*cells, strict=True)]
        rule = "+" + "".join("-" * (width + 2) + "+" for width in widths)
        lines = [rule]
        for number, row in enumerate(cells):
            for at in range(max(map(len, row), default=0)):
                parts = ("".join(cell[at : at + 1]).ljust(width) for cell, width in zip(row, widths, strict=True))
                lines.append(f"| {' | '.join(parts)} |")
            if number in (0, len(cells) - 1):
                lines.append(rule)
        print("\n".join([*lines, note]).rstrip())

    def __repr__(self) -> str:
        return f"<fastscan.Result with the columns {self.columns}>"

    def _repr_html_(self) -> str:
        """The first rows, for a notebook."""

        def line(tag: str, values: list[str]) -> str:
            return "<tr>" + "".join(f"<{tag}>{html.escape(value)}</{tag}>" for value in values) + "</tr>"

        rows, note = self._head(_SHOWN_ROWS)
        body = "".join(line("td", row) for row in rows)
        # Without these classes, a notebook would typeset what lies between two dollar signs.
        table = f'<table class="tex2jax_ignore mathjax_ignore"><thead>{line("th", self.columns)}</thead>'
        return f"{table}<tbody>{body}</tbody></table>" + (f"<p>{note}</p>" if note else "")

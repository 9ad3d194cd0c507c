"""Tables go in, and rows come out, unchanged."""

import datetime as dt
import re
import uuid
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fastscan


def test_every_consumer_gets_the_rows(db):
    result = db.sql("SELECT id, name FROM t WHERE id IN ($1, $2) ORDER BY id", [7, 399])
    rows = [{"id": 7, "name": "n1"}, {"id": 399, "name": "n0"}]
    assert result.columns == pa.schema(result).names == ["id", "name"]
    assert result.to_arrow().to_pylist() == pa.table(result).to_pylist() == rows
    assert result.to_polars().to_dicts() == pl.DataFrame(result).to_dicts() == rows
    assert result.to_pandas().to_dict("records") == pd.DataFrame.from_arrow(result).to_dict("records") == rows
    assert result.fetchall() == duckdb.sql("FROM result").fetchall() == [(7, "n1"), (399, "n0")]
    assert "files_pruned=2" in result.explain(analyze=True) and "DataSourceExec" in result.explain()
    assert db.sql("SELECT id FROM t WHERE id < 0").to_polars().shape == (0, 1)


def test_files_globs_and_names(db, folder, tmp_path, monkeypatch):
    (tmp_path / "p/k=a").mkdir(parents=True)
    (folder / "3.parquet").rename(tmp_path / "p/k=a/x.parquet")
    monkeypatch.chdir(tmp_path)
    for path, rows in [(folder / "1.parquet", 100), (str(folder), 300), ("p/*/*.parquet", 100), (Path("p"), 100)]:
        db.register_parquet("Logs", path)
        assert db.sql("SELECT count(*) FROM Logs").fetchall() == [(rows,)]
    assert db.sql("SELECT DISTINCT k FROM logs").fetchall() == [("a",)]
    db.register_parquet('a."b"; DROP TABLE t', folder)
    assert db.sql('SELECT count(*) FROM "a.""b""; DROP TABLE t" JOIN t USING (id)').fetchall() == [(300,)]
    with pytest.raises(fastscan.PlanError, match="no file or folder"):
        db.register_parquet("x", "missing")
    with pytest.raises(fastscan.PlanError, match="'regoin' is not a storage option"):
        db.register_parquet("x", "s3://b/", storage_options={"regoin": "x", "endpoint": "http://127.0.0.1:9"})


def test_any_arrow_stream_joins_without_a_copy(db):
    table = pa.table({"id": [1, 2]})
    others = [pl.from_arrow(table), table.to_pandas(), duckdb.from_arrow(table)]
    for source in [*others, table.to_reader(), db.sql("SELECT id FROM t WHERE id IN (1, 2)")]:
        db.register("wanted", source)
        for _ in range(2):
            assert db.sql("SELECT sum(s['x']) FROM t JOIN wanted USING (id)").fetchall() == [(6,)]
    db.register("wanted", table)
    returned = db.sql("SELECT id FROM wanted").to_arrow()
    assert returned["id"].chunk(0).buffers()[1].address == table["id"].chunk(0).buffers()[1].address


@pytest.mark.parametrize(
    "value",
    [
        *[None, True, -5, 2**63, 1.5, "'; DROP TABLE t; -- $2 \0 é", b"\x00\xff", Decimal("-0.012"), [1, None]],
        *[dt.date(1, 1, 1), dt.time(1, 2, 3, 4), dt.timedelta(days=-1, microseconds=1), [["a"], ["b"]]],
        *[dt.datetime(9999, 12, 31, 1, 2, 3, 4), dt.datetime(1969, 1, 1, tzinfo=dt.timezone(dt.timedelta(hours=9)))],
        *[np.int32(3), np.float32(0.5), 10**30],
    ],
    ids=repr,
)
def test_a_parameter_comes_back_as_it_was(db, value):
    assert db.sql("SELECT $1", [value]).fetchall() == db.sql("SELECT $v", {"v": value}).fetchall() == [(value,)]


def test_parameters_are_checked(db):
    key = uuid.uuid4()
    assert db.sql("SELECT $1 FROM t LIMIT $2", (key, 1)).fetchall() == [(key.bytes,)]
    for values in ([], [1, 2]):
        with pytest.raises(fastscan.PlanError, match="has 1 parameters"):
            db.sql("SELECT $1", values)
    for values in ("text", [object()], [[1, "a"]]):
        with pytest.raises(TypeError):
            db.sql("SELECT $1", values)
    endless = []
    endless.append(endless)
    with pytest.raises(ValueError, match="nested"):
        db.sql("SELECT $1", [endless])


def test_nested_values(db):
    query = "SELECT s, MAP {'a': [1.5]}, interval '1 month', arrow_cast(name, 'Dictionary(Int8, Utf8)') FROM t"
    assert db.sql(f"{query} WHERE id = 1").fetchall() == [({"x": 2}, [("a", [1.5])], (1, 0, 0), "n1")]


def test_a_statement_that_writes_runs_once_and_at_once(db):
    inserted = db.sql("CREATE TABLE n (x INT); INSERT INTO n VALUES (1)")
    db.sql("INSERT INTO n VALUES ($1)", [2])
    assert inserted.fetchall() == inserted.fetchall() == [(1,)]
    assert db.sql("SELECT sum(x) FROM n").fetchall() == [(3,)]


def test_text_stays_text_when_it_is_shown(db, capsys):
    result = db.sql('SELECT $1 AS "<b>", NULL AS n FROM t', ["<script>\x1b"])
    page = result._repr_html_()
    assert "&lt;script&gt;" in page and "&lt;b&gt;" in page and "<script" not in page and page.count("<tr>") == 21
    result.show(1)
    assert capsys.readouterr().out.splitlines()[3:] == [
        "| <script>\\x1b | NULL |",
        "+--------------+------+",
        "Only the first 1 rows are shown.",
    ]


def test_errors_have_types(db, folder):
    for query, kind in [("SELEC", fastscan.ParseError), ("SELECT nope FROM t", fastscan.PlanError)]:
        with pytest.raises(kind):
            db.sql(query)
    failing = db.sql("SELECT 1 / (id - 5) FROM t")
    with pytest.raises(fastscan.ExecutionError, match="Divide by zero"):
        failing.to_arrow()
    with pytest.raises(pa.ArrowException, match="Divide by zero"):
        pa.table(failing)
    # With its pages cached, the query would finish on the version that it was planned for.
    db.sql("SET fastscan.data_cache_size = 0")
    stream = pa.RecordBatchReader.from_stream(db.sql("SELECT sum(id) FROM t"))
    (folder / "2.parquet").write_bytes(b"not Parquet at all")
    with pytest.raises(pa.ArrowException, match="2.parquet was changed"):
        stream.read_all()
    with pytest.raises(fastscan.ExecutionError, match="2.parquet"):
        db.sql("SELECT sum(id) FROM t").fetchall()
    with pytest.raises(fastscan.PlanError, match="data_cache_size"):
        fastscan.connect({"fastscan.data_cache_size": "lots"})
    with pytest.raises(fastscan.MemoryLimitError):
        small = fastscan.connect({"datafusion.runtime.memory_limit": "1M"})
        small.sql("SELECT array_agg(value) FROM range(1000000)").fetchall()
    db.close()
    with pytest.raises(fastscan.Error, match="closed"):
        db.sql("SELECT 1")


def test_iceberg(db, tmp_path):
    from pyiceberg.catalog.sql import SqlCatalog

    catalog = SqlCatalog("local", uri=f"sqlite:///{tmp_path}/c.db", warehouse=f"file://{tmp_path}")
    catalog.create_namespace("db")
    table = catalog.create_table("db.e", pa.schema({"id": "int64"}))
    table.append(pa.table({"id": [1, 2]}))
    db.register_iceberg("a", table)
    db.register_iceberg("b", Path(table.metadata_location.removeprefix("file://")))
    db.register_catalog("lake", f"sqlite:///{tmp_path}/c.db")
    table.append(pa.table({"id": [4]}))
    assert [db.sql(f"SELECT sum(id) FROM {name}").fetchall()[0][0] for name in ("a", "b", "lake.db.e")] == [3, 3, 7]
    with pytest.raises(fastscan.StorageError, match="gone.metadata.json"):
        db.register_iceberg("c", tmp_path / "gone.metadata.json")


def test_the_readmes_example(tmp_path, monkeypatch, capsys):
    readme = (Path(__file__).parents[3] / "README.md").read_text()
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1], {})
    assert "| 42 " in capsys.readouterr().out


def test_a_write_runs_once_however_it_is_started(db):
    db.sql("CREATE TABLE w (x INT); PREPARE p(INT) AS INSERT INTO w VALUES ($1)")
    results = [db.sql("EXECUTE p(1)"), db.sql("EXPLAIN ANALYZE INSERT INTO w VALUES (2)")]
    for _ in range(2):
        assert db.sql("SELECT sum(x) FROM w").fetchall() == [(3,)]
        assert all(result.fetchall() for result in results)


def test_a_table_outlives_a_failure_to_replace_it(db, tmp_path):
    (tmp_path / "bad.parquet").write_text("not Parquet at all")
    with pytest.raises(fastscan.Error, match="bad.parquet"):
        db.register_parquet("t", tmp_path / "bad.parquet")
    assert db.sql("SELECT count(*) FROM t").fetchall() == [(400,)]

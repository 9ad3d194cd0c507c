"""A table of ours in a session of the `datafusion` package."""

import gc

import datafusion
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import fastscan


@pytest.fixture
def context(db, folder):
    context = datafusion.SessionContext()
    context.register_table("t", db.table_provider("t"))
    context.register_table("memory", context.from_arrow(db.sql("SELECT * FROM t").to_arrow()))
    db.close()
    gc.collect()
    return context


def rows(context, query):
    return sorted(map(repr, context.sql(query).to_pylist()))


def test_queries_give_the_rows_that_memory_does(context):
    twice = datafusion.udf(lambda values: pc.multiply(values, 2), [pa.int64()], pa.int64(), "immutable", "twice")
    context.register_udf(twice)
    for query in [
        "SELECT * FROM {}",
        "SELECT count(*) AS n FROM {}",
        "SELECT name, id FROM {} x WHERE id BETWEEN 90 AND 110 AND name <> 'n1'",
        "SELECT count(*) AS n FROM {} WHERE s['x'] > 700",
        "SELECT id FROM {} WHERE twice(id) = 10 AND upper(name) = 'N2'",
        "SELECT count(*) AS n FROM (SELECT id FROM {} WHERE id > 5 LIMIT 7)",
        "SELECT id FROM {} ORDER BY id DESC LIMIT 3",
        "SELECT a.id FROM {0} a JOIN {0} b ON a.id = b.s['x'] WHERE b.id IN (1, 2, 300)",
        "SELECT id FROM {0} WHERE id > (SELECT max(id) - 2 FROM {0})",
        "WITH RECURSIVE r AS (SELECT 0 AS n UNION ALL SELECT id FROM r JOIN {} ON id = n + 100) SELECT n FROM r",
    ]:
        assert rows(context, query.format("t")) == rows(context, query.format("memory")) != [], query


@pytest.mark.parametrize("condition", ["id = 123", "s['x'] = 246"])
def test_files_are_pruned(context, condition):
    assert "files_pruned=3" in str(context.sql(f"EXPLAIN ANALYZE SELECT name FROM t WHERE {condition}").to_pylist())


def test_another_major_version_is_refused(db, monkeypatch):
    monkeypatch.setattr(datafusion, "__version__", "56.0.0")
    with pytest.raises(fastscan.VersionError, match="needs version 55 .* 56.0.0 is installed"):
        db.table_provider("t").__datafusion_table_provider__(None)

"""Folders as people have them. Each gives the right rows or, where a test allows it, an error that names the cause."""

import os
from datetime import datetime
from decimal import Decimal

import pyarrow as pa
import pytest


def test_polars_partitions_whose_files_hold_the_key(sql):
    import polars as pl

    pl.DataFrame({"x": [1, 2], "p": ["a", "b"]}).write_parquet("t", partition_by="p")
    assert (sql.create("t") or sql("SELECT x, p FROM t ORDER BY x")) == [[1, "a"], [2, "b"]]


def test_names_without_an_extension(sql, write):
    write("t/000001_0", {"x": [4, 5]})
    write("t/extra.parquet", {"x": [6]})
    assert (sql.create("t") or sql("SELECT count(*) FROM t")) == [[3]]


def test_file_beside_the_partition_folders(sql, write):
    for day in range(12):
        write(f"t/day={day}/a.parquet", {"x": [1]})
    sql.create("t")
    write("t/late.parquet", {"x": [100]})
    got = sql("SELECT sum(x) FROM t")
    assert got == [[112]] or "late.parquet" in got


def test_glob_into_subfolders(sql, write):
    write("t/a.parquet", {"x": [1]})
    write("t/2024/b.parquet", {"x": [10]})
    assert sql("SELECT sum(x) FROM 't/**/*.parquet'") == [[11]]


def test_the_one_file_of_a_table_is_gone(sql, write):
    write("t/one.parquet", {"x": [1]})
    sql("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 't/one.parquet'")
    os.remove("t/one.parquet")
    assert "one.parquet" in sql("SELECT count(*) FROM t")


def test_delta_folder(sql):
    from deltalake import DeltaTable, write_deltalake

    write_deltalake("t", pa.table({"x": [1, 2, 3]}))
    DeltaTable("t").delete("x = 2")
    got = sql("SELECT x FROM 't/' ORDER BY x")
    assert got == [[1], [3]] or "Delta" in got


def test_names_that_differ_in_letter_case(sql, write):
    write("t/1.parquet", {"Amount": [10]})
    write("t/2.parquet", {"amount": [5]})
    got = sql.create("t") or sql("SELECT sum(amount) FROM t")
    assert got == [[15]] or ("Amount" in got and "1.parquet" in got)


def test_timestamps_in_three_units(sql, write):
    for day, unit in enumerate(["ms", "us", "ns"], 1):
        write(f"t/{unit}.parquet", {"ts": pa.array([datetime(2025, 3, day)], pa.timestamp(unit))})
    assert (sql.create("t") or sql("SELECT count(*) FROM t WHERE ts >= TIMESTAMP '2025-03-02 00:00:00'")) == [[2]]


def test_int96_past_the_years_that_nanoseconds_reach(sql, write):
    until = pa.array([datetime(9999, 12, 31)], pa.timestamp("us"))
    write("t/a.parquet", {"ts": until}, use_deprecated_int96_timestamps=True, store_schema=False)
    sql("CREATE EXTERNAL TABLE declared (ts TIMESTAMP(6)) STORED AS PARQUET LOCATION 't/'")
    assert sql("SELECT ts FROM declared") == [["9999-12-31T00:00:00"]]
    got = sql.create("t") or sql("SELECT ts FROM t")
    assert got == [["9999-12-31T00:00:00"]] or "a.parquet" in got


@pytest.mark.parametrize("old, new", [(0.5, 2**53 + 1), (Decimal("1.00"), "1.239"), (1, "abc")])
def test_later_file_whose_value_does_not_fit(sql, write, old, new):
    write("t/a.parquet", {"id": [1], "x": [old]})
    sql.create("t")
    write("t/b.parquet", {"id": [2], "x": [new]})
    got = sql("SELECT x FROM t WHERE id = 2")
    assert got == [[new]] or "b.parquet" in got


def test_later_file_with_nulls_in_a_required_column(sql, write):
    write("t/a.parquet", pa.table({"x": [1, 2]}, pa.schema([pa.field("x", pa.int64(), False)])))
    sql.create("t")
    write("t/b.parquet", {"x": [3, None]})
    assert sql("SELECT count(*) FROM t WHERE x IS NULL") == [[1]]


def test_typed_partition_column_without_a_column_list(sql, write):
    write("t/ds=2026-01-25/a.parquet", {"x": [1]})
    sql("CREATE EXTERNAL TABLE t STORED AS PARQUET PARTITIONED BY (ds DATE) LOCATION 't/'")
    assert sql("SELECT * FROM t") == [[1, "2026-01-25"]]


def test_failed_copy_keeps_the_previous_file(sql):
    sql("COPY (SELECT 7 AS x) TO 'keep.parquet'")
    assert "zero" in sql("COPY (SELECT 1 / (50000 - value) AS x FROM range(100000)) TO 'keep.parquet'")
    assert sql("SELECT x FROM 'keep.parquet'") == [[7]]


def test_insert_of_a_null_partition_value(sql):
    os.mkdir("t")
    sql("CREATE EXTERNAL TABLE t (x INT, p INT) STORED AS PARQUET PARTITIONED BY (p) LOCATION 't/'")
    sql("INSERT INTO t VALUES (1, NULL)")
    assert sql("SELECT x, p IS NULL FROM t") == [[1, True]]


def test_a_declared_column_that_only_the_folders_hold(sql, write):
    write("t/k=1/a.parquet", {"v": [7]})
    assert sql("CREATE EXTERNAL TABLE t (v BIGINT, k INT) STORED AS PARQUET LOCATION 't/'") == []
    assert sql("SELECT * FROM t WHERE k = 1") == [[7, 1]]
    assert "PARTITIONED BY (k)" in sql("CREATE EXTERNAL TABLE u (k INT, v BIGINT) STORED AS PARQUET LOCATION 't/'")
    write("held/k=1/a.parquet", {"k": [1], "v": [7]})
    assert sql("CREATE EXTERNAL TABLE held (k INT, v BIGINT) STORED AS PARQUET LOCATION 'held/'") == []
    assert sql("SELECT * FROM held") == [[1, 7]]


def test_names_that_look_like_globs(sql, write):
    write("t1/a.parquet", {"v": [2]})
    assert sql("SELECT v FROM 't[1]/a.parquet'") == [[2]]
    assert sql("COPY (SELECT 1 AS v) TO 't[1]/a.parquet'") == [[1]]
    assert sorted(os.listdir()) == ["t1", "t[1]"]
    assert sql("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 't[1]/'") == []
    assert sql("SELECT v FROM 't[1]/a.parquet'") == sql("SELECT v FROM t") == [[1]]


def test_categories_that_outgrow_their_keys(sql, write):
    for n in range(3):
        names = pa.array([f"{n} {at:02}" for at in range(100)]).cast(pa.dictionary(pa.int8(), pa.string()))
        write(f"t/{n}.parquet", {"c": names})
    assert len(sql("SELECT c FROM 't/' ORDER BY c")) == len(sql("SELECT DISTINCT c FROM 't/'")) == 300


def test_a_time_too_late_for_another_file_s_nanoseconds(sql, write):
    write("t/a.parquet", {"at": pa.array([datetime(9999, 12, 31)], pa.timestamp("us"))})
    write("t/b.parquet", {"at": pa.array([datetime(2020, 1, 1)], pa.timestamp("ns"))})
    assert "TIMESTAMP(6)" in sql("SELECT * FROM 't/'")
    assert sql("CREATE EXTERNAL TABLE t (at TIMESTAMP(6)) STORED AS PARQUET LOCATION 't/'") == []
    assert sql("SELECT max(at) FROM t") == [["9999-12-31T00:00:00"]]


def test_a_folder_without_its_slash_gives_its_error(sql, write):
    write("t/a.parquet", {"id": [1]})
    write("t/b.parquet", {"id": ["one"]})
    assert "b.parquet" in sql("SELECT * FROM 't'")


def test_arrow_files_refuse_a_null_partition_value(sql):
    copy = "COPY (VALUES (NULL, 0), (2, {})) TO 't/' STORED AS ARROW PARTITIONED BY (column2)"
    assert "column2 has a NULL" in sql(copy.format("NULL")) and not os.path.exists("t/column2=0")
    assert sql(copy.format(1)) == [[2]]

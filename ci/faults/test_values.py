"""Values that a careless read would change, with all plug-ins together and with each one alone."""

import datetime
import decimal
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from shell_process import Shell

PLUGINS = {
    "all": [],
    "footer": ["statistics", "nested"],
    "statistics": ["nested"],
    "nested": ["statistics"],
}
LAST_DAY = datetime.datetime(9999, 12, 31)
SPARK = {"org.apache.spark.version": "3.5.1"}


@pytest.fixture(params=PLUGINS)
def sql(request, binary):
    shell = Shell(binary, *[word for plugin in PLUGINS[request.param] for word in ("--without", plugin)])
    shell("SET datafusion.runtime.list_files_cache_limit = '0K'")
    yield shell
    shell.process.communicate()


def write_int96(path, values, metadata=None):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    table = pa.table({"ts": pa.array(values, pa.timestamp("us"))})
    with pq.ParquetWriter(path, table.schema, use_deprecated_int96_timestamps=True, store_schema=False) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata(metadata or {})


def test_int96_from_spark_reaches_the_year_9999(sql):
    write_int96("t/a.parquet", [datetime.datetime(2020, 1, 1), LAST_DAY], SPARK)
    assert sql.create("t") == []
    assert sql("SELECT CAST(max(ts) AS DATE) FROM t") == [["9999-12-31"]]
    assert sql("SELECT count(*) FROM t WHERE ts > '2100-01-01'") == [[1]]


@pytest.mark.parametrize("unit", ["us", "ns"])
def test_int96_that_was_a_categorical(sql, write, unit, request):
    days = pa.array([datetime.datetime(2020, 1, day) for day in (1, 2, 1)], pa.timestamp(unit))
    write("t/a.parquet", {"ts": days.dictionary_encode()}, use_deprecated_int96_timestamps=True)
    if request.node.callspec.params["sql"] in ("footer", "statistics"):
        assert "a.parquet has column ts as a dictionary of INT96" in sql("SELECT ts FROM 't/'")
        return
    assert sql("SELECT ts FROM 't/'") == [[f"2020-01-0{day}T00:00:00"] for day in (1, 2, 1)]
    assert sql("SELECT count(*) FROM 't/' WHERE ts > '2020-01-01'") == [[1]]


def test_int96_declared_as_microseconds(sql):
    write_int96("t/a.parquet", [LAST_DAY])
    sql("CREATE EXTERNAL TABLE t (ts TIMESTAMP(6)) STORED AS PARQUET LOCATION 't/'")
    assert sql("SELECT CAST(ts AS DATE) FROM t") == [["9999-12-31"]]


def test_int96_that_nanoseconds_cannot_hold_is_refused(sql):
    write_int96("t/a.parquet", [LAST_DAY])
    sql("CREATE EXTERNAL TABLE t (ts TIMESTAMP(9)) STORED AS PARQUET LOCATION 't/'")
    got = sql("SELECT ts FROM t")
    assert "a.parquet" in got and "ts" in got and "1816" not in got


@pytest.mark.parametrize(
    ("first", "later"),
    [
        (pa.array([1], pa.int64()), pa.array([2.5])),
        (pa.array([1], pa.int8()), pa.array([300])),
        (pa.array([1.0], pa.float32()), pa.array([0.1])),
        (pa.array([1], pa.timestamp("ms")), pa.array([1001], pa.timestamp("us"))),
        (pa.array([decimal.Decimal("1.5")]), pa.array([decimal.Decimal("1.25")])),
    ],
    ids=["fraction", "overflow", "float", "timestamp", "decimal"],
)
@pytest.mark.parametrize("nested", [False, True])
def test_later_value_that_the_type_would_change_is_refused(sql, write, first, later, nested):
    def column(values):
        return {"s": pa.StructArray.from_arrays([values], ["amount"])} if nested else {"amount": values}

    write("t/a.parquet", column(first))
    assert sql.create("t") == []
    write("t/b.parquet", column(later))
    amount = "s['amount']" if nested else "amount"
    for query in (f"SELECT {amount} FROM t", f"SELECT max({amount}), min({amount}) FROM t"):
        got = sql(query)
        assert "b.parquet" in got and "amount" in got, query


def test_later_value_that_fits_is_read(sql, write):
    write("t/a.parquet", {"x": pa.array([1], pa.int32())})
    assert sql.create("t") == []
    write("t/b.parquet", {"x": [2]})
    assert sql("SELECT sum(x) FROM t") == [[3]]


def test_later_name_in_another_letter_case_is_not_read_as_null(sql, write):
    write("t/a.parquet", {"amount": [1]})
    assert sql.create("t") == []
    write("t/b.parquet", {"Amount": [2]})
    got = sql("SELECT sum(amount) FROM t")
    assert "b.parquet" in got and "Amount" in got


def test_two_spellings_of_one_type(sql, write):
    write("t/a.parquet", {"name": pa.array(["a"]).dictionary_encode(), "n": pa.array([1], pa.int32())})
    write("t/b.parquet", {"name": pa.array(["b"], pa.large_string()), "n": [1 << 40]})
    assert sql("SELECT name, n FROM 't/' ORDER BY n") == [["a", 1], ["b", 1 << 40]]


@pytest.mark.parametrize("pushdown", ["true", "false"])
def test_required_field_and_map_under_a_null_struct(sql, write, pushdown):
    fields = [pa.field("x", pa.int64(), False), pa.field("m", pa.map_(pa.string(), pa.int64()), False)]
    rows = [{"x": 0, "m": [("k", 1)]}, None, {"x": 5, "m": [("k", 2)]}]
    write("t/a.parquet", {"id": [1, 2, 3], "s": pa.array(rows, pa.struct(fields))})
    sql(f"SET datafusion.execution.parquet.pushdown_filters = {pushdown}")
    assert sql.create("t") == []
    assert sql("SELECT id FROM t WHERE s['x'] = 0") == [[1]]
    assert sql("SELECT id FROM t WHERE s['x'] IS NULL") == [[2]]
    assert sql("SELECT id FROM t WHERE s['m']['k'] = 2") == [[3]]


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_page_checksums_are_verified(sql, write, version):
    options = {"use_dictionary": False, "compression": "none", "write_page_checksum": True}
    write("t/a.parquet", {"amount": range(1000)}, data_page_version=version, **options)
    assert sql("SELECT sum(amount) FROM 't/'") == [[499500]]
    with open("t/a.parquet", "r+b") as file:
        file.seek(1000)
        file.write(b"\xff" * 3)
    got = sql("SELECT sum(amount) FROM 't/'")
    assert "a.parquet" in got and "checksum" in got


def test_extremes_through_casts_that_change_the_order(sql, write):
    write("t/a.parquet", {"text": ["9", "10", "100"], "number": [9, 10, 100]})
    assert sql("SELECT min(CAST(text AS INT)), max(CAST(text AS INT)) FROM 't/'") == [[9, 100]]
    assert sql("SELECT min(CAST(number AS VARCHAR)), max(CAST(number AS VARCHAR)) FROM 't/'") == [["10", "9"]]


def test_copy_records_the_leaf_that_it_sorted_by(sql):
    rows = "SELECT named_struct('a', value % 3, 'b', value % 4) AS s, value AS k FROM range(10) ORDER BY k"
    assert sql(f"COPY ({rows}) TO 'out.parquet'") == [[10]]
    group = pq.read_metadata("out.parquet").row_group(0)
    assert [group.column(key.column_index).path_in_schema for key in group.sorting_columns] == ["k"]


def test_list_items_are_tested_after_each_of_their_casts(sql, write):
    write("t/a.parquet", {"ids": [[1], [3_000_000_000]], "texts": [["007"], []], "lists": [[[1, 2]], []]})
    assert sql("CREATE EXTERNAL TABLE small (ids INT[]) STORED AS PARQUET LOCATION 't/'") == []
    assert "3000000000" in sql("SELECT array_has(ids, 7) FROM small")
    twice = "arrow_cast(arrow_cast(texts, 'List(Int64)'), 'List(Utf8)')"
    assert sql(f"SELECT max(CAST({twice}[1] AS VARCHAR)) FROM 't/'") == [["7"]]
    assert sql("SELECT sum(CASE WHEN array_length(lists) > 0 THEN array_length(lists, 2) END) FROM 't/'") == [[2]]

"""Threads, signals, forks and the command."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

ENDLESS = "SELECT sum(value % 7) FROM range(1000000000000)"


def test_threads_share_a_connection(db):
    def count(limit):
        db.register(f"own{limit}", pa.table({"n": [limit]}))
        return db.sql(f"SELECT count(*) FROM t, own{limit} WHERE id < n").fetchall()[0][0]

    assert list(ThreadPoolExecutor(8).map(count, range(40))) == list(range(40))


@pytest.mark.parametrize("consume", ["result.fetchall()", "pyarrow.table(result)", "polars.DataFrame(result)"])
def test_ctrl_c_cancels_a_query_while_other_threads_run(run_script, consume):
    """The timer's thread can send the signal only if the query has released the GIL."""
    code = f"""
import os, signal, threading, time, fastscan, polars, pyarrow
db = fastscan.connect()
result = db.sql({ENDLESS!r})
threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
try:
    try:
        {consume}
    finally:
        time.sleep(0.01)
except KeyboardInterrupt:
    print("interrupted", *db.sql("SELECT 1").fetchall()[0])
"""
    assert run_script(code) == ["interrupted", "1"]


def test_a_stream_runs_only_as_far_as_it_is_read(db):
    reader = pa.RecordBatchReader.from_stream(db.sql("SELECT value FROM range(1000000000000)"))
    first = []
    thread = threading.Thread(target=lambda: first.append(reader.read_next_batch()["value"][0].as_py()))
    thread.start()
    thread.join()
    reader.close()
    assert first == [0]


def test_a_forked_child_raises_or_works(run_script, folder):
    code = f"""
import os, sys, fastscan, pyarrow
def in_child(work):
    if not os.fork():
        try:
            print(work()[0][0], flush=True)
        except Exception as error:
            print("forked" if "forked" in str(error) else repr(error), flush=True)
        sys.exit()
    assert os.wait()[1] == 0
in_child(lambda: fastscan.connect().sql("SELECT 1").fetchall())
db = fastscan.connect()
db.register_parquet("t", {str(folder)!r})
result = db.sql("SELECT sum(id) FROM t")
stream = pyarrow.RecordBatchReader.from_stream(result)
result.fetchall()
for work in [result.fetchall, stream.read_all, lambda: db.sql("SELECT 1"), fastscan.connect]:
    in_child(work)
print(result.fetchall()[0][0])
"""
    assert run_script(code) == ["1", *["forked"] * 4, "79800"]


def test_no_other_package_is_needed(run_script):
    code = """
import sys
sys.modules.update(dict.fromkeys(["pyarrow", "polars", "pandas", "numpy", "datafusion"]))
import fastscan
result = fastscan.connect().sql("SELECT 1.5::decimal(3, 1) AS x")
print(result.fetchall()[0][0], "<td>1.5</td>" in result._repr_html_())
"""
    assert run_script(code) == ["1.5", "True"]


def test_the_command(folder):
    def command(*words):
        return subprocess.run([sys.executable, "-m", "fastscan", *words], capture_output=True, text=True, cwd=folder)

    assert command("-q", "--format", "csv", "-c", "SELECT max(id) AS m FROM '3.parquet'").stdout == "m\n399\n"
    assert command("-c", "SELEC").returncode == 1
    assert "--catalog-uri" in command("purge", "db.t").stderr

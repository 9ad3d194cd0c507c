"""Fixtures for the installed `fastscan` package."""

import os
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastscan

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.fixture
def folder(tmp_path):
    """Four files of a hundred rows, in a folder whose name means something to SQL and to a glob."""
    folder = tmp_path / "it's [a] 100% table"
    folder.mkdir()
    for n in range(4):
        ids = range(n * 100, n * 100 + 100)
        rows = {"id": ids, "name": [f"n{id % 3}" for id in ids], "s": [{"x": id * 2} for id in ids]}
        pq.write_table(pa.table(rows), folder / f"{n}.parquet")
    return folder


@pytest.fixture
def db(folder):
    with fastscan.connect() as db:
        db.register_parquet("t", folder)
        yield db


@pytest.fixture
def run_script():
    """Runs Python code in a process of its own, and gives what it printed."""

    def run_script(code):
        done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    return run_script

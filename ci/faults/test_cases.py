"""The tables of ci/cases, from pyarrow, DuckDB and Polars, on which a careless optimisation returns wrong rows."""

import shlex
import subprocess
import sys
from pathlib import Path

CASES = Path(__file__).resolve().parent.parent / "cases"


def test_all_hard_cases_pass_and_stock_fails_some(binary, tmp_path):
    subprocess.run([sys.executable, CASES / "make_cases.py", tmp_path], check=True)

    def check(*flags):
        command = [sys.executable, CASES / "check.py", tmp_path, "--cli", shlex.join([binary, *flags])]
        return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    assert check().stdout.strip() == "65 passed, 0 failed"
    stock = check("--stock")
    assert stock.returncode and "FAIL required_leaf_is_null" in stock.stdout

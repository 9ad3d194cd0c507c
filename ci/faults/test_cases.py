"""The tables of ci/cases, from pyarrow, DuckDB and Polars, on which a careless optimisation returns wrong rows."""

import json
import re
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


def test_the_hard_cases_run_through_the_decoder(binary, tmp_path):
    subprocess.run([sys.executable, CASES / "make_cases.py", tmp_path], check=True)
    plans = []
    for case in json.loads((tmp_path / "cases.json").read_text(encoding="utf-8")):
        statements = [
            sql.replace("{dir}", str(tmp_path)) for sql in [*case["setup"], "EXPLAIN ANALYZE " + case["query"]]
        ]
        plans.append(subprocess.check_output([binary, "-q", "-c", *statements], text=True))
    scanned = [plan for plan in plans if re.search("bytes_scanned=[1-9]", plan)]
    decoded = [plan for plan in scanned if re.search("chunks_decoded_(flat|repeated)=[1-9]", plan)]
    assert len(decoded) >= 0.9 * len(scanned) > 40

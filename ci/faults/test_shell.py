"""The shell as a script uses it."""

import contextlib
import os
import pty
import subprocess
from pathlib import Path

import pytest


@pytest.mark.parametrize("format, header", [("csv", 1), ("nd-json", 0)])
def test_export_is_whole(binary, format, header):
    output = subprocess.check_output([binary, "-q", "--format", format, "-c", "SELECT * FROM range(100000)"])
    assert len(output.split()) == 100_000 + header


def test_closed_standard_output(binary):
    reader, writer = os.pipe()
    os.close(reader)
    assert b"panicked" not in subprocess.run([binary, "-c", "SELECT 1"], stdout=writer, stderr=subprocess.PIPE).stderr


def interact(binary, *entries, output_is_terminal):
    """Types the entries into the interactive shell, and gives all that it printed."""
    keyboard, terminal = pty.openpty()
    with open("output", "wb") as file:
        streams = {"stdin": terminal, "stdout": terminal if output_is_terminal else file, "stderr": terminal}
        # On a dumb terminal, the line editor keeps what is typed ahead.
        environment = {"TERM": "dumb", "HOME": os.getcwd()}
        process = subprocess.Popen(["timeout", "120", binary, "-q", "-b", "10"], env=environment, **streams)
    os.close(terminal)
    os.write(keyboard, "".join(f"{entry}\n" for entry in [*entries, "\\q"]).encode())
    screen = b""
    # Linux reports the end of a terminal as an error.
    with contextlib.suppress(OSError):
        while piece := os.read(keyboard, 65536):
            screen += piece
    os.close(keyboard)
    assert process.wait() == 0
    return screen.decode() + Path("output").read_text()


MARKED_ROWS = "SELECT 'r' || 'ow' AS a FROM range(1000);"


def test_a_table_on_a_terminal_is_cut_and_says_so(binary):
    printed = interact(binary, MARKED_ROWS, output_is_terminal=True)
    assert printed.count("| row |") == 40 and "first 40 of 1000 rows" in printed


def test_an_export_from_the_interactive_shell_is_whole(binary):
    printed = interact(binary, "SELECT nothing;", "\\pset format nd-json", MARKED_ROWS, output_is_terminal=True)
    assert printed.count('{"a":"row"}') == 1000 and "No field named nothing" in printed
    assert interact(binary, MARKED_ROWS, output_is_terminal=False).count("| row |") == 1000


def test_json_in_a_string_is_read_once_for_each_distinct_value(sql, metric, write):
    write("t/a.parquet", {"body": ['{"error": "timeout"}', '{"error": null}', "not json"] * 100})
    sql.create("t")
    assert sql("SELECT count(*) FROM t WHERE body->>'error' = 'timeout'") == [[100]]
    assert sql("SELECT body->>'error' AS e, count(*) FROM t GROUP BY 1 ORDER BY 1") == [["timeout", 100], [200]]
    assert metric("SELECT count(*) FROM t WHERE body->>'error' LIKE 't%'", "rows_tested_by_code") == 300

"""Talks to a running shell."""

import json
import subprocess


class Shell:
    """One `fastscan` process, so that files can change between statements."""

    def __init__(self, binary, *flags):
        command = ["timeout", "120", binary, "-q", "--format", "nd-json", "--maxrows", "inf", *flags]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self.process = subprocess.Popen(command, text=True, **pipes)

    def __call__(self, sql):
        """The rows as lists, without their NULLs, or the error's text."""
        print(f"{sql};\nSELECT 1 AS done;", file=self.process.stdin, flush=True)
        lines = []
        while (line := self.process.stdout.readline()).strip() != '{"done":1}':
            assert line, f"the shell ended: {lines}"
            lines += [line.strip()] if line.strip() else []
        if all(line.startswith("{") for line in lines):
            return [list(json.loads(line).values()) for line in lines]
        return " ".join(lines)

    def create(self, *names):
        """Each folder becomes the table of its name. Gives the first error, if any."""
        errors = [self(f"CREATE EXTERNAL TABLE {name} STORED AS PARQUET LOCATION '{name}/'") for name in names]
        return next(filter(None, errors), [])

"""With an S3 endpoint set, the shell contacts no other host.

Both the endpoint and a proxy are mocks on loopback. A request for any other host would go to the proxy, which
records it and refuses.
"""

import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

CREATE = "CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 's3://lake/t/'"
STATEMENTS = [
    CREATE,
    "CREATE EXTERNAL TABLE t STORED AS CSV LOCATION 's3://lake/t.csv'",
    "COPY (SELECT 1 AS x) TO 's3://lake/out.parquet'",
]
KEYS = {"AWS_ACCESS_KEY_ID": "AMBIENT", "AWS_SECRET_ACCESS_KEY": "s"}


class Mock(BaseHTTPRequestHandler):
    """Serves one CSV file, refuses everything else, and records each request and its key."""

    def serve(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(f"{self.command} {self.path}")
        self.server.keys.update(re.findall(r"Credential=(\w+)", self.headers.get("Authorization", "")))
        status, body = (200, b"x\n7\n") if self.path == "/lake/seven.csv" else (400, b"Refused by the mock")
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", '"e"')
        self.send_header("Last-Modified", "Tue, 01 Dec 2026 00:00:00 GMT")
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_CONNECT = do_GET = do_HEAD = do_POST = do_PUT = serve


def listen():
    with ThreadingHTTPServer(("127.0.0.1", 0), Mock) as server:
        server.requests, server.keys, server.url = [], set(), f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def s3():
    yield from listen()


@pytest.fixture
def elsewhere():
    yield from listen()


@pytest.fixture
def run(binary, s3, elsewhere, tmp_path):
    def run(*arguments, **variables):
        environment = {
            "HOME": str(tmp_path),
            "HTTP_PROXY": elsewhere.url,
            "HTTPS_PROXY": elsewhere.url,
            "NO_PROXY": "127.0.0.1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ALLOW_HTTP": "true",
            "AWS_REGION": "us-east-1",
        }
        command = [binary, "-q", "--format", "csv", *arguments]
        done = subprocess.run(command, env=environment | variables, capture_output=True, text=True, timeout=120)
        assert s3.requests and not elsewhere.requests, done.stderr
        return done

    return run


def options(s3):
    return f" OPTIONS ('aws.endpoint' '{s3.url}', 'aws.access_key_id' 'GIVEN', 'aws.secret_access_key' 's')"


@pytest.mark.parametrize("flags", [[], ["--stock"]])
@pytest.mark.parametrize("statement", STATEMENTS)
def test_failure_at_the_endpoint_of_a_statement(run, s3, statement, flags):
    done = run(*flags, "-c", statement + options(s3), **KEYS)
    assert done.returncode == 1 and s3.url in done.stderr and s3.keys == {"GIVEN"}


@pytest.mark.parametrize("variable", ["AWS_ENDPOINT", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"])
@pytest.mark.parametrize("statement", [CREATE, "SELECT * FROM 's3://lake/t/'"])
def test_failure_at_the_endpoint_of_the_environment(run, s3, statement, variable):
    assert run("-c", statement, **KEYS, **{variable: s3.url}).returncode == 1
    assert s3.keys == {"AMBIENT"}


def test_statement_outranks_the_environment(run, s3, elsewhere):
    run("-c", CREATE + options(s3), AWS_ENDPOINT_URL_S3=elsewhere.url, **KEYS)
    assert s3.keys == {"GIVEN"}


@pytest.mark.parametrize("later", STATEMENTS)
def test_bucket_keeps_its_endpoint(run, s3, later):
    first = "CREATE EXTERNAL TABLE seven STORED AS CSV LOCATION 's3://lake/seven.csv'" + options(s3)
    Path("script.sql").write_text(f"{first}; {later}; SELECT x FROM seven;")
    done = run("-f", "script.sql", **KEYS)
    assert done.stdout == "x\n7\n" and s3.url in done.stderr and s3.keys == {"GIVEN"}


def test_url_as_a_table(run, s3):
    assert run("-c", "SELECT x FROM 's3://lake/seven.csv'", AWS_ENDPOINT=s3.url, **KEYS).stdout == "x\n7\n"
    assert run("-c", f"SELECT x FROM '{s3.url}/lake/seven.csv'").stdout == "x\n7\n"


def test_keys_of_a_profile(run, s3):
    Path("keys").write_text("[work]\naws_access_key_id = PROFILE\naws_secret_access_key = s\n")
    run("-c", CREATE, AWS_ENDPOINT=s3.url, AWS_SHARED_CREDENTIALS_FILE="keys", AWS_PROFILE="work")
    assert s3.keys == {"PROFILE"}


def test_keys_that_the_sdk_fetches_on_request(run, s3):
    Path("keys.py").write_text("""print('{"Version": 1, "AccessKeyId": "FETCHED", "SecretAccessKey": "s"}')""")
    Path("config").write_text(f"[default]\ncredential_process = '{sys.executable}' keys.py\n")
    run("--fetch-credentials", "-c", CREATE, AWS_ENDPOINT=s3.url, AWS_CONFIG_FILE="config", PATH="/usr/bin:/bin")
    assert s3.keys == {"FETCHED"}

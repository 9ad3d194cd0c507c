"""The shell against small servers of its own on loopback: a web server and a REST catalog."""

import io
import json
import re
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from iceberg_writer import Table, column


@pytest.fixture
def serve():
    """Starts a server whose function gives each request's status, headers and body."""
    servers = []

    def serve(answer):
        class Handler(BaseHTTPRequestHandler):
            def respond(self):
                self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, headers, body = answer(self)
                self.send_response(status)
                for name, value in {"Content-Length": str(len(body)), **headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(b"" if self.command == "HEAD" else body)

            do_GET = do_HEAD = do_POST = respond

        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        return f"http://127.0.0.1:{server.server_port}"

    yield serve
    for server in servers:
        server.shutdown()
        server.server_close()


def test_two_hosts_with_one_etag_do_not_share_cached_bytes(binary, serve):
    gets = []

    def host(value):
        pq.write_table(pa.table({"x": [value]}), buffer := io.BytesIO())
        file = buffer.getvalue()

        def answer(request):
            headers = {"ETag": '"same"', "Last-Modified": "Tue, 01 Dec 2026 00:00:00 GMT"}
            if not (asked := re.match(r"bytes=(\d+)-(\d+)", request.headers.get("Range", ""))):
                return 200, headers, file
            gets.append(value)
            first, last = map(int, asked.groups())
            return 206, headers | {"Content-Range": f"bytes {first}-{last}/{len(file)}"}, file[first : last + 1]

        return serve(answer)

    def output(url):
        query = f"SELECT sum(x) AS n FROM '{url}/t.parquet'"
        command = [binary, "-q", "--format", "csv", "--cache-dir", "cache", "-c", query]
        return subprocess.check_output(command, text=True, timeout=120)

    hosts = [host(1), host(2)]
    assert list(map(output, hosts)) == ["n\n1\n", "n\n2\n"]
    gets.clear()
    assert (list(map(output, hosts)), gets) == (["n\n1\n", "n\n2\n"], [])


def test_a_token_that_has_expired_is_renewed(shell, serve, tmp_path):
    table = Table(tmp_path / "t", [column(1, "id", "long")])
    path = table.commit(table.data([{"id": 7}]))
    valid = ["first"]
    replies = {
        "config": {"defaults": {}, "overrides": {}},
        "t": {"metadata-location": str(path), "metadata": table.metadata(), "config": {}},
    }

    def answer(request):
        name = request.path.split("?")[0].rsplit("/", 1)[1]
        if name == "tokens":
            return 200, {}, json.dumps({"access_token": valid[0], "token_type": "bearer"}).encode()
        if request.headers.get("Authorization") != f"Bearer {valid[0]}":
            return 401, {}, b"expired"
        return 200, {}, json.dumps(replies.get(name, {"namespaces": []})).encode()

    sql = shell("--catalog-uri", serve(answer), "--property", "credential=id:secret")
    for valid[0] in ("first", "second"):
        assert sql("SELECT id FROM lake.db.t") == [[7]]
    valid[0] = "third"
    assert isinstance(sql("SHOW TABLES"), list)

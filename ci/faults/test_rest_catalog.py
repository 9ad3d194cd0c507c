"""A real REST catalog and its S3 storage: those of SeaweedFS, on loopback. ci/integration.sh runs this."""

import contextlib
import os
import socket
import subprocess
import time

import pyarrow as pa
import pytest
from pyiceberg.catalog.rest import RestCatalog

pytestmark = pytest.mark.services

KEYS = {"s3.access-key-id": "fastscan", "s3.secret-access-key": "a test's secret", "s3.region": "us-east-1"}
PORTS = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]


@pytest.fixture(scope="module")
def properties(tmp_path_factory):
    """What a client needs in order to reach a new, empty catalog."""
    weed, folder = os.environ["FASTSCAN_WEED"], tmp_path_factory.mktemp("seaweedfs")
    with contextlib.ExitStack() as held:
        sockets = {name: socket.create_server(("127.0.0.1", 0)) for name in [*PORTS, "s3.port.iceberg"]}
        ports = {name: held.enter_context(one).getsockname()[1] for name, one in sockets.items()}
    flags = ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.peers=none", "-s3"]
    flags += [f"-dir={folder}", "-master.volumeSizeLimitMB=16", *(f"-{name}={port}" for name, port in ports.items())]
    keys = {"AWS_ACCESS_KEY_ID": KEYS["s3.access-key-id"], "AWS_SECRET_ACCESS_KEY": KEYS["s3.secret-access-key"]}
    with (folder / "log").open("w") as log:
        server = subprocess.Popen([weed, "server", *flags], env=keys, cwd=folder, stdout=log, stderr=log)
    try:
        for _ in range(600):
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", ports["s3.port.iceberg"])):
                    break
            assert server.poll() is None, (folder / "log").read_text()
            time.sleep(0.1)
        peers = [f"-{it}=127.0.0.1:{ports[f'{it}.port']}.{ports[f'{it}.port.grpc']}" for it in ("master", "filer")]
        create = b"s3tables.bucket -create -name lake -account admin"
        subprocess.run([weed, "shell", *peers], input=create, env={}, cwd=folder, check=True, timeout=60)
        catalog, storage = (f"http://127.0.0.1:{ports[name]}" for name in ("s3.port.iceberg", "s3.port"))
        RestCatalog("lake", uri=catalog, prefix="lake").create_namespace("db")
        yield {"uri": catalog, "prefix": "lake", "s3.endpoint": storage, **KEYS}
    finally:
        server.kill()
        server.wait()


def create(properties, name):
    table = RestCatalog("lake", **properties).create_table(f"db.{name}", pa.schema({"id": "int64"}))
    table.append(pa.table({"id": [1, 2]}))
    return table


def test_the_shell_sees_a_commit_between_two_queries(shell, properties):
    table = create(properties, "events")
    sql = shell("--catalog-uri", properties["uri"], *(f"--property={k}={v}" for k, v in properties.items()))
    assert sql("SELECT sum(id) FROM lake.db.events") == [[3]]
    table.append(pa.table({"id": [4]}))
    assert sql("SELECT sum(id) FROM lake.db.events") == [[7]]
    assert sql(f"SELECT sum(id) FROM lake.db.events(snapshot => {table.snapshots()[0].snapshot_id})") == [[3]]
    assert ["lake", "db", "events", "BASE TABLE"] in sql("SHOW TABLES")
    assert "not found" in sql("SELECT * FROM lake.db.missing")


def test_python_reads_s3(properties):
    import fastscan

    table, db = create(properties, "python"), fastscan.connect()
    options = {name: value for name, value in properties.items() if name.startswith("s3.")} | {"allow_http": True}
    [task] = table.scan().plan_files()
    db.register_parquet("file", task.file.file_path, storage_options=options)
    other = fastscan.connect()
    other.register_iceberg("file", table)
    for connection in (db, other):
        assert connection.sql("SELECT sum(id) FROM file").fetchall() == [(3,)]
    db.register_catalog("lake", properties["uri"], properties)
    assert db.sql("SELECT sum(id) FROM lake.db.python").fetchall() == [(3,)]
    with pytest.raises(fastscan.StorageError):
        db.register_parquet("file", task.file.file_path, storage_options=options | {"s3.secret-access-key": "wrong"})

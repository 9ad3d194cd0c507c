"""Deleted rows stay deleted, and no others go with them."""

import random
import sqlite3
from dataclasses import replace

import pytest

from iceberg_writer import Table, column

ID, KEY, PART = column(1, "id", "long"), column(2, "k", "int"), column(3, "p", "string")


def numbered(count):
    return [{"id": n, "k": n % 3} for n in range(count)]


class History:
    """Random commits to a table, and the rows that should be left after each."""

    def __init__(self, folder, seed):
        self.random, self.version = random.Random(seed), 2 + seed % 2
        self.table, self.key, self.next_id = Table(folder, [ID, KEY, PART], self.version), KEY, 0
        # Each data file, with its rows by position. Those that are deleted are left out.
        self.files = []
        self.by_position = {}

    def partition(self):
        return (self.random.choice(["a", "b", None]),) if self.table.specs[-1] else ()

    def append(self):
        partition, rows = self.partition(), []
        for _ in range(self.random.randint(1, 40)):
            self.next_id += 1
            part = partition[0] if partition else self.random.choice("ab")
            rows.append({"id": self.next_id, "k": self.random.choice([0, 1, 2, 3, None]), "p": part})
        named = [row | {self.key["name"]: row["k"]} for row in rows]
        self.files.append((self.table.data(named, *partition, row_group_size=16), dict(enumerate(rows))))
        return self.files[-1][0]

    def delete_positions(self):
        file, rows = self.random.choice(self.files)
        positions = self.random.sample(range(file.rows), self.random.randint(1, file.rows // 2 + 1))
        for at in positions:
            rows.pop(at, None)
        everything = self.by_position[file.path] = self.by_position.get(file.path, set()) | set(positions)
        if self.version == 3:
            return self.table.deletion_vector(file, sorted(everything))
        return self.table.position_deletes([(file, at) for at in positions])

    def delete_equal(self):
        partition = self.partition() if self.random.random() < 0.7 else ()
        doomed = {"k": self.random.choice([0, 1, 2, 3, None])} | self.random.choice([{}, {"p": "a"}])
        for file, rows in self.files:
            if not partition or (file.spec, file.partition) == (len(self.table.specs) - 1, partition):
                for at in [at for at, row in rows.items() if doomed.items() <= row.items()]:
                    del rows[at]
        columns = [self.key, PART][: len(doomed)]
        row = doomed | {self.key["name"]: doomed["k"]}
        return self.table.equality_deletes([row], columns, [it["id"] for it in columns], *partition)

    def commit(self):
        change = self.random.random()
        if change < 0.25:
            self.table.partition_by(*self.random.choice([[PART], [PART], []]))
        elif change < 0.4:
            self.key = column(2, "renamed", "long")
            self.table.schemas.append([ID, PART, self.key])
        # An equality delete spares the rows of its own commit, and a position delete does not.
        files = [self.delete_equal()] if self.files and self.random.random() < 0.4 else []
        files += [self.append() for _ in range(2)]
        files += [self.delete_positions() for _ in range(self.random.randint(0, 2))]
        return self.table.commit(*files)

    def rows(self):
        return [row for _, rows in self.files for row in rows.values()]


@pytest.mark.parametrize("seed", range(12))
def test_random_histories(sql, open_iceberg, tmp_path, seed):
    history = History(tmp_path / "t", seed)
    setting = ["fastscan.decoder = true", "fastscan.row_filter = never", "fastscan.enabled = false"][seed % 3]
    assert sql(f"SET {setting}") == sql(f"SET datafusion.execution.parquet.pushdown_filters = {seed % 4 == 2}") == []
    for _ in range(6):
        assert open_iceberg(history.commit()) == []
        rows, key = history.rows(), history.key["name"]
        ids = [row["id"] for row in rows]
        assert sql("SELECT * FROM (SELECT id FROM t) ORDER BY id") == [[id] for id in ids]
        keys = sum(row["k"] is not None for row in rows)
        assert sql(f"SELECT count(*), min(id), max(id), count({key}) FROM t") == [[len(ids), ids[0], ids[-1], keys]]
        assert sql("SELECT count(*) FROM t") == [[len(ids)]]
        assert sql("SELECT id, 1 FROM t ORDER BY id DESC LIMIT 3") == [[id, 1] for id in ids[::-1][:3]]
        for limited in ("SELECT id FROM t LIMIT 20", "SELECT id FROM t WHERE id > 0 LIMIT 20"):
            some = {id for [id] in sql(limited)}
            assert len(some) == min(20, len(ids)) and some <= set(ids)
        matching = [[row["id"]] for row in rows if row["p"] == "a" and row["k"] != 1 and row["k"] is not None]
        assert sql(f"SELECT id FROM t WHERE p = 'a' AND {key} <> 1 ORDER BY id") == matching


def test_positions_are_the_decoders_first_selection(sql, metric, open_iceberg, tmp_path):
    table = Table(tmp_path / "t", [ID, KEY], 3)
    file = table.data(numbered(100))
    table.commit(file, table.position_deletes([(file, 0)]))
    open_iceberg(table.commit(table.deletion_vector(file, [0, 5, 99])))
    counts = [metric("SELECT id FROM t", name) for name in ("rows_deleted_by_position", "rows_decoded")]
    assert counts == [3, 97]
    # What failed a filter only because it was deleted must still be found in an earlier snapshot.
    assert sql("SELECT id FROM t WHERE id % 94 = 5") == []
    assert sql("SELECT id FROM t(snapshot => 1) WHERE id % 94 = 5") == [[5], [99]]


def test_a_key_that_was_dropped_or_is_in_a_struct_still_deletes(sql, open_iceberg, tmp_path):
    inner = column(5, "x", "int")
    point = column(4, "s", [inner, column(6, "y", "int")])
    table = Table(tmp_path / "t", [ID, KEY, point])
    table.commit(table.data([row | {"s": {"x": row["id"], "y": 0} if row["id"] else None} for row in numbered(9)]))
    by_struct = table.equality_deletes([{"s": {"x": 2}}, {"s": None}], [column(4, "s", [inner])], [5])
    open_iceberg(table.commit(table.equality_deletes([{"k": 1}], [KEY], [2]), by_struct))
    assert sql("SELECT id FROM t ORDER BY id") == [[3], [5], [6], [8]]
    table.schemas.append([ID, column(4, "s", [column(6, "y", "int")]), column(7, "k", "int")])
    open_iceberg(table.commit(table.data([{"id": 10, "k": 1}])))
    assert sql("SELECT id FROM t ORDER BY id") == [[3], [5], [6], [8], [10]]
    assert sql("SELECT * FROM t WHERE id = 3") == [[3, {"y": 0}]]


@pytest.fixture(params=["positions", "equality", "vector"])
def deleted(request, open_iceberg, tmp_path):
    """The table `t` of five rows, and the file that deletes one of them."""
    table = Table(tmp_path / "t", [ID, KEY], 3)
    table.commit(file := table.data(numbered(5)))
    deletes = {
        "positions": lambda: table.position_deletes([(file, 1)]),
        "equality": lambda: table.equality_deletes([{"id": 1}], [ID], [1]),
        "vector": lambda: table.deletion_vector(file, [1]),
    }[request.param]()
    assert open_iceberg(table.commit(deletes)) == []
    return deletes.path


@pytest.mark.parametrize("damage", [None, lambda data: data[:20], lambda data: data[:4] + bytes(30) + data[34:]])
def test_a_missing_or_damaged_delete_file_fails_the_query(sql, deleted, damage):
    intact = deleted.read_bytes()
    deleted.write_bytes(damage(intact)) if damage else deleted.unlink()
    for query in ("SELECT id FROM t", "SELECT count(*) FROM t"):
        assert deleted.name in sql(query)
    deleted.write_bytes(intact)
    assert sql("SELECT count(*) FROM t") == [[4]]


def test_a_delete_file_is_read_once(sql, deleted):
    assert sql("SELECT sum(id) FROM t") == [[9]]
    deleted.unlink()
    assert sql("SELECT id FROM t WHERE k = 1") == [[4]]


def test_an_equality_delete_without_its_key_is_refused(sql, open_iceberg, tmp_path):
    table = Table(tmp_path / "t", [ID, KEY])
    table.commit(table.data(numbered(5)))
    open_iceberg(table.commit(deletes := table.equality_deletes([{"id": 1}], [ID], [2])))
    assert deletes.path.name in (error := sql("SELECT id FROM t")) and "lacks the column k" in error


def test_version_3_defaults_and_types(sql, open_iceberg, tmp_path):
    table = Table(tmp_path / "t", [ID], 3)
    table.commit(table.data([{"id": 1}]))
    added = column(2, "k", "int", **{"initial-default": -1})
    table.schemas.append([ID, added])
    table.partition_by(added)
    table.commit(table.file([{"id": 2}], [ID], (5,)), table.file([{"id": 3}], [ID], (None,)))
    moment = column(3, "at", "timestamp_ns", **{"initial-default": "2020-01-02T03:04:05.000000006"})
    table.schemas.append([ID, added, moment, column(4, "u", "unknown"), column(5, "g", "geometry")])
    table.schemas[-1].append(column(6, "v", "variant"))
    assert open_iceberg(table.commit()) == []
    assert sql("SELECT id, k, u FROM t ORDER BY id") == [[1, -1], [2, 5], [3]]
    assert sql("SELECT id FROM t WHERE k < 0") == [[1]]
    assert sql("SELECT min(k), count(k), max(at) FROM t") == [[-1, 2, "2020-01-02T03:04:05.000000006"]]
    assert "column g has the Iceberg type geometry" in sql("SELECT * FROM t")
    assert "column v has the Iceberg type variant" in sql("SELECT count(v) FROM t")


def test_a_version_3_table_is_purged_with_its_vectors(catalog, purge, tmp_path):
    table = Table(tmp_path / "t", [ID, KEY], 3)
    file = table.data(numbered(5))
    metadata = table.commit(file, table.deletion_vector(file, [1]))
    catalog()
    with sqlite3.connect(tmp_path / "c.db") as database:
        columns = "catalog_name, table_namespace, table_name, metadata_location"
        database.execute(f"INSERT INTO iceberg_tables ({columns}) VALUES ('local', 'db', 't', ?)", [str(metadata)])
    assert purge("db.t").returncode == 0
    assert [path for path in table.folder.rglob("*") if path.is_file()] == []


def test_a_filter_does_not_fail_on_a_deleted_row(sql, open_iceberg, tmp_path):
    table = Table(tmp_path / "t", [ID, KEY, PART])
    table.commit(table.data([{"id": 1, "k": 0, "p": "oops"}, {"id": 2, "k": 5, "p": "7"}]))
    open_iceberg(table.commit(table.equality_deletes([{"id": 1}], [ID], [1])))
    for condition in ("CAST(p AS INT) > 0", "100 / k > 1"):
        assert sql(f"SELECT id FROM t WHERE {condition}") == [[2]]
    assert "DeletesFirstExec" not in str(sql("EXPLAIN SELECT id FROM t WHERE k > 1"))


def test_a_delete_file_that_fails_its_checksum(sql, open_iceberg, tmp_path):
    table, marked = Table(tmp_path / "t", [ID]), 0x0102030405060708
    table.commit(table.data([{"id": marked}]))
    options = {"compression": "none", "write_page_checksum": True, "write_statistics": False}
    deletes = replace(table.file([{"id": marked}], [ID], (), **options), details={"content": 2, "equality_ids": [1]})
    deletes.path.write_bytes(deletes.path.read_bytes().replace(marked.to_bytes(8, "little"), bytes(8)))
    open_iceberg(table.commit(deletes))
    assert deletes.path.name in (error := sql("SELECT id FROM t")) and "checksum" in error


def test_the_default_of_a_date_that_became_a_timestamp(sql, open_iceberg, tmp_path):
    table = Table(tmp_path / "t", [ID], 3)
    table.commit(table.data([{"id": 1}]))
    for kind, default in (("date", "2017-11-16"), ("timestamp", "2017-11-16T00:00:00")):
        table.schemas.append([ID, column(2, "at", kind, **{"initial-default": default})])
    path = table.commit()
    for _ in range(8):
        open_iceberg(path)
        assert sql("SELECT at FROM t") == [["2017-11-16T00:00:00"]]

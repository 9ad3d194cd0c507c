"""A session, and the ways in which tables get into it."""

from __future__ import annotations

import contextlib
import os
import re
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from fastscan import _native, _storage
from fastscan._provider import TableProvider
from fastscan._result import Result
from fastscan.errors import Error, ForkError


class ArrowStreamExportable(Protocol):
    """A table of pyarrow, Polars, pandas or DuckDB, or any other source of an Arrow stream."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


class PyIcebergTable(Protocol):
    """What is used of a `pyiceberg.table.Table`."""

    metadata_location: str
    io: Any


def connect(settings: Mapping[str, object] | None = None, *, fetch_credentials: bool = False) -> Connection:
    """Open a session with every plug-in.

    `settings` are those that `SET` takes, such as `{"fastscan.data_cache_size": "1G"}`. With an S3 endpoint set,
    no other host is asked for credentials unless `fetch_credentials` is true.
    """
    return Connection(settings, fetch_credentials=fetch_credentials)


def _identifier(name: str) -> str:
    """SQL folds a plain name to lower case, and finds any other only in double quotes."""
    return name.lower() if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) else name


def _flush(native: _native.Connection) -> None:
    # The cache's folder belongs to the parent.
    with contextlib.suppress(ForkError):
        native.flush()


class Connection:
    """A session, which threads can share. Registering a name again replaces its table."""

    def __init__(self, settings: Mapping[str, object] | None = None, *, fetch_credentials: bool = False) -> None:
        pairs = [(name, _storage.setting(value)) for name, value in (settings or {}).items()]
        self._open: _native.Connection | None = _native.Connection(pairs, fetch_credentials)
        self._finish = weakref.finalize(self, _flush, self._open)

    @property
    def _session(self) -> _native.Connection:
        if (native := self._open) is None:
            raise Error("The connection is closed")
        return native

    def sql(self, query: str, params: Sequence[Any] | Mapping[str, Any] | None = None) -> Result:
        """Plan `query`. It runs when its rows are asked for, but a statement that changes anything runs now.

        `params` is a sequence for `$1`, `$2` and so on, or a mapping for `$name`. They are bound as values.
        """
        if isinstance(params, str | bytes):
            raise TypeError("params must be a sequence or a mapping of values, such as ['text']")
        values = None if params is None else dict(params) if isinstance(params, Mapping) else list(params)
        return Result(self._session.sql(query, values))

    def register_parquet(
        self, name: str, path: str | os.PathLike[str], *, storage_options: Mapping[str, object] | None = None
    ) -> None:
        """Make a table of a Parquet file, a folder or a glob, local or remote. Each query sees the files as they are.

        `storage_options` for S3 are `endpoint`, `region`, `access_key_id`, `secret_access_key`, `session_token`,
        `allow_http` and `skip_signature`. The `AWS_*` environment variables fill in the rest.
        """
        options = _storage.options(storage_options)
        self._session.register_files(_identifier(name), "PARQUET", _storage.location(path), options)

    def register_iceberg(
        self,
        name: str,
        table: str | os.PathLike[str] | PyIcebergTable,
        *,
        storage_options: Mapping[str, object] | None = None,
    ) -> None:
        """Make a table of one snapshot: that of a `metadata.json` file, a table's folder or a PyIceberg table.

        A PyIceberg table brings its own S3 properties, which `storage_options` override.
        """
        if isinstance(table, str | os.PathLike):
            location, options = os.path.expanduser(table), {}
        else:
            location = table.metadata_location
            is_on_s3 = location.startswith(("s3://", "s3a://", "s3n://"))
            options = _storage.iceberg_options(table.io.properties) if is_on_s3 else {}
        location = re.sub("^s3[an]://", "s3://", location)
        options |= _storage.options(storage_options)
        self._session.register_files(_identifier(name), "ICEBERG", location, options)

    def register_catalog(
        self, name: str, uri: str, properties: Mapping[str, object] | None = None, *, catalog_name: str | None = None
    ) -> None:
        """Query the tables of a REST or SQLite Iceberg catalog as `name.namespace.table`, at their latest snapshot.

        `catalog_name` picks a catalog when a SQLite file holds several.
        """
        texts = {key: _storage.setting(value) for key, value in (properties or {}).items()}
        self._session.register_catalog(_identifier(name), uri, catalog_name, texts)

    def register(self, name: str, data: ArrowStreamExportable) -> None:
        """Make a table of any object with `__arrow_c_stream__`. It is read now, and its buffers are shared."""
        if not hasattr(data, "__arrow_c_stream__"):
            raise TypeError(f"{type(data).__name__} has no __arrow_c_stream__")
        self._session.register_stream(_identifier(name), data.__arrow_c_stream__())

    def table_provider(self, *name: str) -> TableProvider:
        """A registered table, for `register_table` of the `datafusion` package.

        A catalog's table is named in parts: `table_provider("lake", "db", "events")`.
        """
        return TableProvider(self._session, list(name) if len(name) == 2 else [_identifier(name[0]), *name[1:]])

    def close(self) -> None:
        """Finish writing to the cache's folder, and let go of the session. Results that exist stay usable."""
        self._open = None
        self._finish()

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

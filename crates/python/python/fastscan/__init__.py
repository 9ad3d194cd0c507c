"""SQL over Parquet and Iceberg tables, at the cost of what a query touches.

>>> import fastscan
>>> db = fastscan.connect()
>>> db.sql("SELECT $1 + 1", [41]).fetchall()
[(42,)]
"""

from fastscan._connection import Connection, connect
from fastscan._native import VERSION as __version__
from fastscan._provider import TableProvider
from fastscan._result import Result
from fastscan.errors import (
    Error,
    ExecutionError,
    FileChangedError,
    ForkError,
    InternalError,
    MemoryLimitError,
    ParseError,
    PlanError,
    StorageError,
    VersionError,
)

__all__ = [
    "Connection",
    "Error",
    "ExecutionError",
    "FileChangedError",
    "ForkError",
    "InternalError",
    "MemoryLimitError",
    "ParseError",
    "PlanError",
    "Result",
    "StorageError",
    "TableProvider",
    "VersionError",
    "__version__",
    "connect",
]

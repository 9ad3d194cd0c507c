"""The exceptions that fastscan raises."""


class Error(Exception):
    """The base of all of them."""


class ParseError(Error):
    """The text is not valid SQL."""


class PlanError(Error):
    """A statement or a setting names something that does not exist, or asks for what cannot be done."""


class ExecutionError(Error):
    """A query failed on its data, as with a damaged file or a division by zero."""


class StorageError(ExecutionError):
    """A file, a bucket or a catalog could not be reached or read."""


class FileChangedError(ExecutionError):
    """A file was replaced or deleted while a query read it. Running the query again reads the new files."""


class MemoryLimitError(ExecutionError):
    """A query needs more than `datafusion.runtime.memory_limit` allows."""


class ForkError(Error):
    """This process was forked from one that had used fastscan."""


class VersionError(Error):
    """The `datafusion` package has another major version than the one that fastscan was built for."""


class InternalError(Error):
    """A bug in fastscan or in DataFusion. The connection stays usable."""

"""A table for the `datafusion` package."""

import sys

from fastscan import _native
from fastscan.errors import VersionError


class TableProvider:
    """Give this to `SessionContext.register_table`. Scans run in fastscan's session, with its settings and caches."""

    def __init__(self, session: _native.Connection, name: list[str]) -> None:
        self._session, self._name = session, name

    def __datafusion_table_provider__(self, session: object = None) -> object:
        """A capsule with DataFusion's `FFI_TableProvider`."""
        # Another major version lays that struct out differently, and would crash on it.
        ours = _native.DATAFUSION_VERSION.split(".")[0]
        theirs = getattr(sys.modules.get("datafusion"), "__version__", ours)
        if theirs.split(".")[0] != ours:
            raise VersionError(
                f"fastscan needs version {ours} of the datafusion package, but {theirs} is installed. "
                f"Run: pip install 'datafusion=={ours}.*'"
            )
        return self._session.export_table(self._name)

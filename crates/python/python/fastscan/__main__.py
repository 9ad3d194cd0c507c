"""The `fastscan` command."""

import signal
import sys

from fastscan import _native


def main() -> None:
    """Run the shell, the demo or the purge, as the command line says."""
    # Python's handler would only note Ctrl-C until the command had ended.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.run_command(["fastscan", *sys.argv[1:]]))


if __name__ == "__main__":
    main()

"""Exits with 0 if the io_uring tests can run in the given folder. Otherwise prints why not, and exits with 1."""

import ctypes
import os
import sys
import tempfile

IO_URING_SETUP = 425
IO_URING_PARAMS_BYTES = 120


def obstacle(folder: str) -> str | None:
    if sys.platform != "linux":
        return "this is not Linux"
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.syscall(IO_URING_SETUP, 1, ctypes.create_string_buffer(IO_URING_PARAMS_BYTES)) < 0:
        return f"the kernel refuses io_uring ({os.strerror(ctypes.get_errno())})"
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        file.write(b"x")
        try:
            os.preadv(file.fileno(), [bytearray(1)], 0, os.RWF_NOWAIT)
        except OSError as error:
            return f"the file system of {folder} has no RWF_NOWAIT ({error.strerror})"
    return None


if __name__ == "__main__":
    if reason := obstacle(sys.argv[1]):
        print(reason)
        sys.exit(1)

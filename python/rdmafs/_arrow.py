"""pyarrow's threads let go of Python's files and data after a scan has returned. If Python has begun to end by then, it hangs (apache/arrow#50482).

Local paths are spared, since pyarrow reads those by itself. So a process that has opened our files waits at its end for those threads to rest.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import sys
import threading
import time

_PAUSE, _MOST_PAUSES = 0.01, 100


def _another_thread_runs() -> bool:
    for thread in set(os.listdir("/proc/self/task")) - {str(threading.get_native_id())}:
        with contextlib.suppress(OSError), open(f"/proc/self/task/{thread}/stat", "rb") as status:
            if status.read().rpartition(b") ")[2].startswith(b"R"):
                return True
    return False


def _wait_for_threads() -> None:
    """A thread that waits for the interpreter's lock is at rest too, so it takes two looks with that lock free in between."""
    calm = 0
    for _ in range(_MOST_PAUSES if "pyarrow" in sys.modules else 0):
        time.sleep(_PAUSE)
        calm = 0 if _another_thread_runs() else calm + 1
        if calm == 2:
            return


@functools.cache
def guard_exit() -> None:
    atexit.register(_wait_for_threads)

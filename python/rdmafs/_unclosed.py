"""Files that a program leaves open. They hold back far more than a local one does, and Python does not always close them.

It passes over those that a daemon thread can reach, and all those of a multiprocessing worker.
"""

from __future__ import annotations

import atexit
import io
import logging
import multiprocessing.util
import os
import weakref

_paths: weakref.WeakKeyDictionary[io.IOBase, str] = weakref.WeakKeyDictionary()
_finalized_process = 0


def flush_at_exit(file: io.IOBase, path: str) -> None:
    """They are flushed in this order, so a buffer must come before the file below it."""
    global _finalized_process
    _paths[file] = path
    if _finalized_process != os.getpid() and multiprocessing.parent_process():
        _finalized_process = os.getpid()
        multiprocessing.util.Finalize(None, _flush_all, exitpriority=0)  # A forked worker runs no atexit function of its parent's.


def report_loss(path: str, error: OSError) -> None:
    """There is no caller to raise it to."""
    logging.getLogger("rdmafs").error("%r was never closed, and what was written to it may be lost: %s", path, error.strerror)


def _flush_all() -> None:
    """They stay open, since what runs later may still write."""
    for reference in _paths.keyrefs():
        if (file := reference()) is not None and not file.closed:
            try:
                file.flush()
            except OSError as error:
                report_loss(_paths[file], error)
            except ValueError:  # Another thread has just closed it.
                pass


atexit.register(_flush_all)
os.register_at_fork(after_in_child=_paths.clear)

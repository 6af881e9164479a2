"""Files that get their names only once they are whole, as those of a transaction do."""

from __future__ import annotations

import contextlib
import posixpath
import secrets
from collections.abc import Iterable, Sequence

from ._export import Export
from ._paths import parent_of

# The last parts of this process's names that are neither committed nor discarded. Its listings leave them out.
_pending: set[str] = set()


def is_pending(name: str) -> bool:
    return bool(_pending) and posixpath.basename(name) in _pending


class Staged:
    """A name beside the target, for its writer to make a file at. An exclusive one replaces nothing."""

    def __init__(self, export: Export, target: str, exclusive: bool) -> None:
        self._export, self._target, self._exclusive = export, target, exclusive
        self._last_part = ".rdmafs-transaction-" + secrets.token_hex(8)
        self.name = posixpath.join(parent_of(target), self._last_part)
        _pending.add(self._last_part)

    def commit(self) -> None:
        if self._last_part not in _pending:
            return
        try:
            self._export.call("commit", self.name, Flags="x" * self._exclusive, **self._export.as_other(self._target))
        except OSError as error:
            # fsspec's transaction has let go of this file, so nothing else would remove it.
            discard_all([self])
            error.filename = self._target
            raise
        _pending.discard(self._last_part)

    def discard(self) -> None:
        if self._last_part in _pending:
            _pending.discard(self._last_part)
            with contextlib.suppress(FileNotFoundError):
                self._export.call("remove", self.name)


def discard_all(files: Iterable[Staged]) -> None:
    """It is for after a failure, which says more than these would."""
    for each in files:
        with contextlib.suppress(OSError):
            each.discard()


def commit_all(files: Sequence[Staged]) -> None:
    try:
        for each in files:
            each.commit()
    finally:
        discard_all(files)

"""What copy, get, put and mv share. Each expands its paths once, and checks the whole plan before it changes anything."""

from __future__ import annotations

import collections
import errno
import os
import posixpath
import shutil
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ._paths import text_of
from ._sides import Place, RealPath


class Step(NamedTuple):
    source: Place
    target: Place

    def refusal(self, number: int, reason: str | None = None, kind: type[OSError] = OSError) -> OSError:
        return kind(number, reason or os.strerror(number), self.source.name, None, self.target.name)

    def same_file(self) -> OSError:
        return self.refusal(errno.EINVAL, "the source and the destination are the same file", shutil.SameFileError)


def is_list(path: Any) -> bool:
    return isinstance(path, (list, tuple, set))


def listed(path: Any) -> list[Any]:
    return list(path) if is_list(path) else [path]


def absent(name: Any) -> OSError:
    return OSError(errno.ENOENT, os.strerror(errno.ENOENT), name)


def taken(name: str) -> OSError:
    return OSError(errno.EEXIST, os.strerror(errno.EEXIST), name)


def check_depth(maxdepth: int | None) -> None:
    if maxdepth is not None and maxdepth < 1:
        raise ValueError("maxdepth must be at least 1")


def check_paired(sources: Sequence[Any], targets: Sequence[Any]) -> None:
    if len(sources) != len(targets):
        raise ValueError(f"there are {len(sources)} sources and {len(targets)} destinations")


def last_part(path: Any) -> str:
    """The end of a path as it was written, which a name no longer shows."""
    return text_of(path).rpartition("/")[2]


def ends_in_dots(path: Any) -> bool:
    return last_part(text_of(path).rstrip("/")) in (".", "..")


def means_directory(path: Any) -> bool:
    return last_part(path) in ("", ".", "..")


def check_spelling(path: Any, place: Place) -> None:
    if means_directory(path) and place.exists and not place.is_directory:
        raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), text_of(path))


def check_removable(path: Any) -> None:
    """A name such as "d/.." or an empty string is more often a mistake than a wish to lose that directory."""
    if not text_of(path) or ends_in_dots(path):
        raise OSError(errno.EINVAL, 'an empty path, "." and ".." are not moved or removed: name the directory itself', text_of(path))


def joined(directory: str, below: str) -> str:
    return f"{directory.rstrip('/')}/{below.lstrip('/')}".rstrip("/") or "/"


def into(directory: str, name: str) -> str:
    return joined(directory, posixpath.basename(name))


def above(path: str) -> Iterator[str]:
    """The directories that hold a path, innermost first."""
    while (parent := posixpath.dirname(path)) != path:
        yield parent
        path = parent


def real_above(real: RealPath) -> Iterator[RealPath]:
    return ((real[0], parent) for parent in above(real[1]))


def outermost(names: Iterable[str]) -> list[str]:
    all_names = dict.fromkeys(names)
    return [name for name in all_names if not any(parent in all_names for parent in above(name))]


def in_rounds(steps: Iterable[tuple[Step, RealPath, RealPath]]) -> list[list[Step]]:
    """Order steps, each given with what it reads and what it replaces, so that nothing is replaced before it has been read.

    The steps of a round can run in parallel. Two sources for one target are refused, and so is a cycle, such as a swap.
    """
    writers: dict[RealPath, tuple[Step, RealPath]] = {}
    for step, read, replaced in steps:
        earlier, earlier_read = writers.setdefault(replaced, (step, read))
        if earlier_read != read:
            raise step.refusal(errno.EEXIST, f"{earlier.source.name!r} has the same destination, and would be overwritten")
    readers = collections.Counter(read for _, read in writers.values())
    rounds, ready = [], [replaced for replaced in writers if not readers[replaced]]
    while ready:
        done, ready = [writers.pop(replaced) for replaced in ready], []
        rounds.append([step for step, _ in done])
        for _, read in done:
            readers[read] -= 1
            if not readers[read] and read in writers:
                ready.append(read)
    for step, _ in writers.values():
        raise step.refusal(errno.EINVAL, "each destination is another's source, so one would be overwritten: go through a spare name")
    return rounds

"""Batches of operations on a server."""

from __future__ import annotations

import base64
import errno
import os
import stat
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from ._helper import MAX_OPERATIONS, Message, Progress, connection

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

LARGEST_OFFSET = (1 << 63) - 1

_NEED_NO_UMASK = "read", "write", "append", "truncate", "stat", "list", "resolve", "resolve-local", "remove"
# These say that a path leads nowhere, as os.path.exists has it. EXDEV is for a link that leaves the export.
_UNREACHABLE = errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG, errno.EACCES, errno.EXDEV, errno.EINVAL


def encode(path: str) -> str:
    return base64.b64encode(os.fsencode(path)).decode()


def decode(text: str) -> str:
    return os.fsdecode(base64.b64decode(text))


def error_of(result: Message, path: str, other: str | None = None) -> OSError | None:
    return OSError(result["Errno"], result["Message"], path, None, other) if "Errno" in result else None


def checked(result: Message, path: str, other: str | None = None) -> Message:
    if error := error_of(result, path, other):
        raise error
    return result


def is_found(result: Message, path: str) -> bool:
    """Unlike fsspec's exists, it does not take an outage or a refusal to mount for an absent file, but raises those."""
    if result.get("Errno") == errno.ENOENT or (result.get("Errno") in _UNREACHABLE and "OfExport" not in result):
        return False
    checked(result, path)
    return True


def details_of(path: str, info: Message) -> Message:
    """What fsspec's info returns."""
    mode = info["Mode"]
    details = {
        "name": path, "size": 0 if "Dangling" in info else info["Size"], "type": "directory" if stat.S_ISDIR(mode) else "file" if stat.S_ISREG(mode) else "other",
        "islink": "Target" in info, "mode": mode, "uid": info["UID"], "gid": info["GID"], "ino": info["Inode"], "nlink": info["Links"],
        "mtime": info["Mtime"], "created": info["Ctime"],
    }  # fmt: skip
    if "Target" in info:
        details["destination"] = decode(info["Target"])
    return details


def _umask() -> int:
    """os.umask would change it for the other threads meanwhile."""
    with open("/proc/self/status", "rb") as status:
        return next((int(line.split()[1], 8) for line in status if line.startswith(b"Umask:")), 0o077)


class Export(NamedTuple):
    """A directory of a server, and the options to reach it with. It holds nothing else, so it can be pickled and used after a fork.

    server is the source of that server's top. The paths that the methods take begin with anchor, which stands for the directory top.
    """

    server: str
    options: str
    top: str = ""
    anchor: str = ""

    def locate(self, path: str) -> str:
        return encode((self.top + path[len(self.anchor) :]).strip("/"))

    def as_other(self, path: str) -> Message:
        """The fields that make a path an operation's second one."""
        return {"Other": self.locate(path), "OtherSource": self.server, "OtherOptions": self.options}

    def operation(self, op: str, path: str, **fields: Any) -> Message:
        return {"Op": op, "Path": self.locate(path), **fields}

    def batch(self, operations: Sequence[Message]) -> Message:
        creates = any(each["Op"] not in _NEED_NO_UMASK and (each["Op"], each.get("Flags")) != ("open", "r") for each in operations)
        return {"Source": self.server, "Options": self.options, "Umask": _umask() if creates else 0, "Operations": operations}

    def run(self, operations: Sequence[Message], progress: Progress | None = None) -> list[Message]:
        results: list[Message] = []
        while len(results) < len(operations):
            indexes = range(len(results), min(len(results) + MAX_OPERATIONS, len(operations)))
            with connection() as through:
                results += through.run(self.batch(operations[indexes.start : indexes.stop]), _renumbered(progress, indexes))
        return results

    def call(self, op: str, path: str, **fields: Any) -> Message:
        (result,) = self.run([self.operation(op, path, **fields)])
        return checked(result, path)


# An operation with where it runs, and the same with the name that its failure is to give.
Addressed = tuple[Export, Message]
Request = tuple[Export, Message, str]


def _renumbered(progress: Progress | None, indexes: Sequence[int]) -> Progress | None:
    """Adapt progress to a batch that has only those of its operations."""
    return (lambda done, moved: progress([indexes[each] for each in done], moved)) if progress else None


def by_export(items: Sequence[tuple[Export, _Item]], work: Callable[[Export, list[_Item]], Iterable[_Result]]) -> list[_Result]:
    """Hand work the items of each export together, and return its results in the order of the items."""
    groups: dict[Export, list[_Item]] = {}
    for export, item in items:
        groups.setdefault(export, []).append(item)
    results = {export: iter(list(work(export, group))) for export, group in groups.items()}
    return [next(results[export]) for export, _ in items]


def run_each(operations: Sequence[Addressed], progress: Progress | None = None) -> list[Message]:
    def run(export: Export, indexes: list[int]) -> list[Message]:
        return export.run([operations[index][1] for index in indexes], _renumbered(progress, indexes))

    return by_export([(export, index) for index, (export, _) in enumerate(operations)], run)


def run_checked(requests: Sequence[Request], tolerated: int | None = None) -> None:
    """Run them all, and raise the first failure whose errno is not the tolerated one."""
    for (_, _, name), result in zip(requests, run_each([(export, operation) for export, operation, _ in requests])):
        if result.get("Errno") != tolerated:
            checked(result, name)

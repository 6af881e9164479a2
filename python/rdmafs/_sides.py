"""The two places that a transfer's paths can be in, the servers and this machine, and what patterns match there."""

from __future__ import annotations

import abc
import errno
import glob
import os
import posixpath
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import fsspec
from fsspec.implementations.local import LocalFileSystem

from ._export import Export, checked, decode, encode, is_found, run_each
from ._helper import Message
from ._paths import Paths, anchor_of, text_of, tidy
from ._staged import is_pending

# A path with no link above its last name, and the source of the server that it is on. This machine has the empty source.
RealPath = tuple[str, str]

ANY_DEPTH = 1 << 20


class Place(NamedTuple):
    """What a name stands for. is_directory is also true of a link to one."""

    name: str
    # server takes real paths.
    server: Export
    real: RealPath
    followed: RealPath
    exists: bool
    is_link: bool
    is_directory: bool
    # size is that of a file's data.
    size: int

    @property
    def is_real_directory(self) -> bool:
        return self.is_directory and not self.is_link


class _Subtree(fsspec.AbstractFileSystem):  # type: ignore[misc]
    """Lets fsspec's glob match below a directory without seeing its name, which may look like a pattern."""

    cachable = False
    root_marker = "/"

    def __init__(self, fs: Any, root: str, deepest: int | None) -> None:
        """deepest bounds a pattern with **. The oldest fsspec's glob cannot be told that."""
        super().__init__()
        self._fs, self._root, self._deepest = fs, root, deepest

    def find(self, path: str, maxdepth: int | None = None, **kwargs: Any) -> Message:
        found = self._fs.find(self._root or "/", maxdepth=maxdepth or self._deepest, **kwargs)
        return {name[len(self._root) :] or "/": details for name, details in found.items()}


class Side(abc.ABC):
    """A name that exists stands for itself, even with *, ? or [ in it. So does each directory at the start of a pattern."""

    def __init__(self, fs: Any) -> None:
        self.fs = fs
        # forbidden has the directories that trees has passed over.
        self.forbidden: list[str] = []

    @abc.abstractmethod
    def name(self, path: Any) -> str: ...

    @abc.abstractmethod
    def lexists(self, name: str) -> bool: ...

    @abc.abstractmethod
    def _resolving(self, name: str) -> tuple[Export, Message]: ...

    @abc.abstractmethod
    def _below(self, names: Sequence[str], maxdepth: int | None) -> Iterable[str]: ...

    def places(self, names: Sequence[str]) -> list[Place]:
        requests = [self._resolving(name) for name in names]
        places = []
        for name, (export, request), result in zip(names, requests, run_each(requests)):
            server, real = export.server if request["Op"] == "resolve" else "", decode(checked(result, name)["Real"])
            followed, info = decode(result["Followed"]) if "Followed" in result else real, result.get("Info", {})
            mode = info.get("Mode", 0)
            size = info["Size"] if stat.S_ISREG(mode) else 0
            places.append(Place(name, Export(export.server, export.options), (server, real), (server, followed), bool(info), "Target" in info, stat.S_ISDIR(mode), size))
        return places

    def place(self, name: str) -> Place:
        return self.places([name])[0]

    def pattern_root(self, name: str) -> str | None:
        """Return the directory below which a pattern matches, or None if the name is no pattern."""
        root = anchor_of(name)
        if not glob.has_magic(name[len(root) :]):
            return None
        for part in name[len(root) + 1 :].split("/"):
            if glob.has_magic(part) and not self.lexists(f"{root}/{part}"):
                return root
            root += "/" + part
        return None

    def matches(self, path: Any, root: str, maxdepth: int | None = None, **kwargs: Any) -> dict[str, Message]:
        """A pattern that ends in a slash matches only directories."""
        pattern = self.name(path)[len(root) :]
        deepest = maxdepth and maxdepth + pattern.partition("**")[0].count("/") - 1
        found = _Subtree(self.fs, root, deepest).glob(pattern, detail=True, **kwargs)
        only_directories = text_of(path).endswith("/")
        return {(root + name).rstrip("/") or "/": details for name, details in found.items() if not only_directories or details["type"] == "directory"}

    def trees(self, names: Sequence[str], maxdepth: int | None) -> list[str]:
        """Return the names and what lies below them, parents first. A link is entered only if it is one of the names."""
        return sorted({*names, *(self._below(names, maxdepth) if maxdepth != 0 else ())})


def depth_below_match(maxdepth: int | None) -> int | None:
    """As in fsspec, matching a pattern uses up one level."""
    return maxdepth and maxdepth - 1


def entries_of(directory: str, listing: Message) -> list[tuple[str, Message]]:
    entries = ((directory.rstrip("/") + decode(info["Name"]), info) for info in listing.get("Entries", []))
    return [entry for entry in entries if not is_pending(entry[0])]


def _info(server: Export, path: str) -> Message:
    """It is empty if the server has no such path to show."""
    (result,) = server.run([server.operation("stat", path)])
    return dict(result.get("Info", {}))


class Remote(Side):
    """It serves one call, in which all the names of a server get the real paths of the first."""

    def __init__(self, fs: Any, paths: Paths) -> None:
        super().__init__(fs)
        self.paths = paths
        self._first_names: dict[str, Export] = {}

    def places(self, names: Sequence[str]) -> list[Place]:
        places = super().places(names)
        for index, place in enumerate(places):
            if place.server.server not in self._first_names:
                self._first_names[place.server.server] = self._first_name(place)
            if (server := self._first_names[place.server.server].server) != place.real[0]:
                places[index] = place._replace(real=(server, place.real[1]), followed=(server, place.followed[1]))
        return places

    def _first_name(self, place: Place) -> Export:
        """A server has several names if it is on several networks. They show one directory with one number and one time."""
        for earlier in dict.fromkeys(self._first_names.values()):
            path = place.real[1] if place.is_real_directory else posixpath.dirname(place.real[1])
            while not (before := _info(place.server, path)) and path != "/":
                path = posixpath.dirname(path)
            # The directory may be changing, so the other server is asked between two looks.
            other, after = _info(earlier, path), _info(place.server, path)
            if before and other and after and before["Inode"] == other["Inode"] and before["Ctime"] <= other["Ctime"] <= after["Ctime"]:
                return earlier
        return place.server

    def ask(self, op: str, names: Sequence[str], **fields: Any) -> list[Message]:
        return run_each([(export := self.paths.export(name), export.operation(op, name, **fields)) for name in names])

    def run_all(self, op: str, names: Sequence[str], **fields: Any) -> list[Message]:
        """Try every name, and raise the first failure."""
        return [checked(result, name) for name, result in zip(names, self.ask(op, names, **fields))]

    def _below(self, names: Sequence[str], maxdepth: int | None) -> Iterator[str]:
        for name, result in zip(names, self.ask("list", names, Depth=maxdepth or ANY_DEPTH)):
            if result.get("Errno") == errno.EACCES and "OfExport" not in result:
                self.forbidden.append(name)
            elif is_found(result, name):
                self.forbidden += [name.rstrip("/") + decode(each) for each in result.get("Forbidden", [])]
                yield from (each for each, _ in entries_of(name, result))

    def name(self, path: Any) -> str:
        return self.paths.name(path)

    def lexists(self, name: str) -> bool:
        return is_found(self.ask("stat", [name])[0], name)

    def _resolving(self, name: str) -> tuple[Export, Message]:
        export = self.paths.export(name)
        return export, export.operation("resolve", name)


class Local(Side):
    """The helper resolves these paths too, so that both sides follow one rule. Any export will do to reach it."""

    def __init__(self, through: Export) -> None:
        super().__init__(LocalFileSystem())
        self._through = through

    def name(self, path: Any) -> str:
        text = re.sub("^(file|local):(//)?", "", text_of(path))
        name = tidy(os.path.join(os.getcwd(), os.path.expanduser(text)) if not text.startswith("/") else text)
        # A copy takes the last part of a name, and ".." would lead it out of its destination.
        above, dots, below = (name + "/").rpartition("/../")
        return tidy(f"{os.path.realpath(above + dots)}/{below}") if dots and os.path.isdir(above + dots) else name

    def _below(self, names: Sequence[str], maxdepth: int | None) -> Iterator[str]:
        waiting = [(name, 1) for name in names]
        while waiting:
            directory, depth = waiting.pop()
            try:
                with os.scandir(directory) as entries:
                    for entry in entries:
                        yield entry.path
                        if entry.is_dir(follow_symlinks=False) and depth != maxdepth:
                            waiting.append((entry.path, depth + 1))
            except PermissionError:
                self.forbidden.append(directory)
            except (FileNotFoundError, NotADirectoryError):
                continue

    def lexists(self, name: str) -> bool:
        return os.path.lexists(name)

    def _resolving(self, name: str) -> tuple[Export, Message]:
        return self._through, {"Op": "resolve-local", "Path": encode(name)}

"""The fsspec filesystem."""

from __future__ import annotations

import contextlib
import contextvars
import datetime
import errno
import glob
import os
import posixpath
import re
import shutil
import stat
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any

import fsspec

from ._export import Export, Outcome, checked, decode, encode
from ._file import READ_BUFFER, Reader, Writer
from ._helper import MEMORY, Message

_URL = re.compile(r"nfs://([^/]*)")
_ANY_DEPTH = 1 << 20

# fsspec's get, put and copy work out the names, and call a method for each file. Those calls are gathered here.
_gathered: contextvars.ContextVar[list[tuple[str, Message]] | None] = contextvars.ContextVar("gathered", default=None)


def _details(path: str, info: Message) -> Message:
    mode = info["Mode"]
    details = {
        "name": path, "size": info["Size"], "type": "directory" if stat.S_ISDIR(mode) else "file" if stat.S_ISREG(mode) else "other",
        "islink": "Target" in info, "mode": mode, "uid": info["UID"], "gid": info["GID"], "ino": info["Inode"], "nlink": info["Links"],
        "mtime": info["Mtime"], "created": info["Ctime"],
    }  # fmt: skip
    if "Target" in info:
        details["destination"] = decode(info["Target"])
    return details


def _host_of(server: str) -> str:
    return re.sub(r"^nfs://|:\d*/$|/$", "", server).lower()


class NFSFileSystem(fsspec.AbstractFileSystem):  # type: ignore[misc]
    """An NFS export, or any directory below one. Nothing is cached.

    source is "host:/path" or "nfs://host[:port]/path", and paths are relative to it. options are those of `rdmafs mount`.
    """

    protocol = "nfs"
    root_marker = "/"

    def __init__(self, source: str, options: str = "", auto_mkdir: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.export, self.auto_mkdir = Export(source, options), auto_mkdir
        # fsspec calls this on the class to read a URL, and on the instance to get a path of its own.
        self._strip_protocol = self._own_path  # type: ignore[method-assign]

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        if isinstance(path, list):
            return [cls._strip_protocol(each) for each in path]
        path = os.fspath(path)
        url = _URL.match(path)
        return posixpath.normpath("/" + path[url.end() if url else 0 :].lstrip("/"))

    @staticmethod
    def _get_kwargs_from_urls(path: str) -> Message:
        url = _URL.match(path)
        return {"source": url[0] + "/"} if url and url[1] else {}

    def _own_path(self, path: Any) -> Any:
        if isinstance(path, list):
            return [self._own_path(each) for each in path]
        stripped, url, top = type(self)._strip_protocol(path), _URL.match(os.fspath(path)), self.export.top.rstrip("/")
        if not url or not url[1]:
            return stripped
        if _host_of(url[0] + "/") != _host_of(self.export.server) or not (stripped + "/").startswith(top + "/"):
            raise ValueError(f"{path} is not within this filesystem, {self.unstrip_protocol('/')}")
        return stripped[len(top) :] or "/"

    def unstrip_protocol(self, name: str) -> str:
        server = self.export.server
        start = server.rstrip("/") if _URL.match(server) else "nfs://" + server[: -len(":/")]
        return f"{start}{self.export.top.rstrip('/')}{self._own_path(name)}"

    def info(self, path: str, **kwargs: Any) -> Message:
        path = self._own_path(path)
        return _details(path, self.export.call("stat", path)["Info"])

    def exists(self, path: str, **kwargs: Any) -> bool:
        """Unlike fsspec's own, it does not take an outage or Ctrl-C for an absent file."""
        return self._type(path) is not None

    def isdir(self, path: str) -> bool:
        return self._type(path) == "directory"

    def isfile(self, path: str) -> bool:
        return self._type(path) == "file"

    def _type(self, path: str) -> str | None:
        try:
            return str(self.info(path)["type"])
        except (FileNotFoundError, NotADirectoryError):
            return None

    def modified(self, path: str) -> datetime.datetime:
        return datetime.datetime.fromtimestamp(self.info(path)["mtime"], datetime.timezone.utc)

    def _list(self, path: str, depth: int) -> tuple[Message, list[Message]]:
        result = self.export.call("list", path, Depth=depth)
        entries = [_details(path.rstrip("/") + decode(info["Name"]), info) for info in result.get("Entries", [])]
        return _details(path, result["Info"]), sorted(entries, key=lambda entry: entry["name"])

    def ls(self, path: str, detail: bool = True, **kwargs: Any) -> list[Any]:
        itself, entries = self._list(self._own_path(path), 1)
        entries = entries if itself["type"] == "directory" else [itself]
        return entries if detail else [entry["name"] for entry in entries]

    def find(self, path: str, maxdepth: int | None = None, withdirs: bool = False, detail: bool = False, **kwargs: Any) -> Any:
        if maxdepth is not None and maxdepth < 1:
            raise ValueError("maxdepth must be at least 1")
        try:
            itself, entries = self._list(self._own_path(path), maxdepth or _ANY_DEPTH)
        except (FileNotFoundError, NotADirectoryError):
            return {} if detail else []
        found = {entry["name"]: entry for entry in [itself, *entries] if withdirs or entry["type"] != "directory"}
        return found if detail else list(found)

    def mkdir(self, path: str, create_parents: bool = True, **kwargs: Any) -> None:
        path = self._own_path(path)
        if create_parents:
            self.makedirs(posixpath.dirname(path), exist_ok=True)
        self.export.call("mkdir", path)

    def makedirs(self, path: str, exist_ok: bool = False) -> None:
        if exist_ok:
            self.export.call("mkdir", self._own_path(path), Flags="r")
        else:
            self.mkdir(path)

    def rmdir(self, path: str) -> None:
        self.export.call("rmdir", self._own_path(path))

    def rm_file(self, path: str) -> None:
        self.export.call("remove", self._own_path(path))

    def rm(self, path: Any, recursive: bool = False, maxdepth: int | None = None) -> None:
        if maxdepth is not None:
            for each in reversed(self.expand_path(path, recursive=recursive, maxdepth=maxdepth)):
                (self.rmdir if self.isdir(each) and not self.info(each)["islink"] else self.rm_file)(each)
            return
        paths: set[str] = set()
        for each in self._own_path(path if isinstance(path, list) else [path]):
            paths.update(self.expand_path(each) if self._is_pattern(each) else [each])
        outermost = [each for each in paths if not recursive or paths.isdisjoint(map(str, PurePosixPath(each).parents))]
        self._run([(each, self.export.operation("remove", each, Flags="r" * recursive)) for each in outermost])

    def _is_pattern(self, path: str) -> bool:
        """A name that exists stands for itself, or removing "a[1]" would remove "a1"."""
        return glob.has_magic(path) and not self.exists(path)

    def mv(self, path1: Any, path2: Any, recursive: bool = False, maxdepth: int | None = None, **kwargs: Any) -> None:
        """One name is renamed, atomically."""
        if isinstance(path1, list) or self._is_pattern(os.fspath(path1)) or maxdepth is not None:
            # fsspec's copy would take such a name for a pattern, and rm would then remove it uncopied.
            for each in self._own_path(path1 if isinstance(path1, list) else [path1]):
                if glob.has_magic(each) and not self._is_pattern(each):
                    raise ValueError(f"{each!r} is both a name and a pattern: move it by itself, without maxdepth")
            super().mv(path1, path2, recursive=recursive, maxdepth=maxdepth, **kwargs)
            return
        source, target = self._own_path(path1), self._own_path(path2)
        if source != target and self.isdir(target):
            target = posixpath.join(target, posixpath.basename(source))
        self._make_parent(target)
        self.export.call("rename", source, Other=self.export.locate(target))

    def _make_parent(self, path: str) -> None:
        if self.auto_mkdir:
            self.makedirs(posixpath.dirname(path), exist_ok=True)

    def _open(self, path: str, mode: str = "rb", block_size: int | None = None, autocommit: bool = True, **kwargs: Any) -> Reader | Writer:
        path, size = self._own_path(path), block_size if isinstance(block_size, int) else None
        if mode == "rb":
            return Reader(self, path, self.export.call("open", path)["Info"], size or READ_BUFFER)
        if mode not in ("wb", "xb", "ab"):
            raise ValueError(f"the mode {mode!r} is not supported: use r, w, x or a")
        self._make_parent(path)
        return Writer(self, path, mode, size or MEMORY, autocommit)

    def cat_file(self, path: str, start: int | None = None, end: int | None = None, **kwargs: Any) -> Outcome:
        return self.cat_ranges([path], [start], [end], on_error="raise")[0]

    def cat_ranges(self, paths: Sequence[str], starts: Any, ends: Any, max_gap: int | None = None, on_error: str = "return", **kwargs: Any) -> list[Outcome]:
        starts, ends = (each if hasattr(each, "__len__") else [each] * len(paths) for each in (starts, ends))
        if not isinstance(paths, (list, tuple)) or not len(paths) == len(starts) == len(ends):
            raise ValueError("give a list of paths, and as many starts and ends")
        outcomes = self.export.read_ranges(list(zip(map(self._own_path, paths), starts, ends)))
        for outcome in outcomes:
            if isinstance(outcome, OSError) and on_error != "return":
                raise outcome
        return outcomes

    def cat(self, path: Any, recursive: bool = False, on_error: str = "raise", **kwargs: Any) -> Any:
        paths = self.expand_path(path, recursive=recursive)
        if not isinstance(path, list) and paths == [self._own_path(path)]:
            return self.cat_file(paths[0], **kwargs)
        outcomes = self.cat_ranges(paths, kwargs.get("start"), kwargs.get("end"), on_error="raise" if on_error == "raise" else "return")
        return {
            name: outcome
            for name, outcome in zip(paths, outcomes)
            if on_error == "return" or isinstance(outcome, bytes)
        }  # fmt: skip

    def pipe_file(self, path: str, value: Any, mode: str = "overwrite", **kwargs: Any) -> None:
        self.pipe({path: value}, mode=mode)

    def pipe(self, path: Any, value: Any = None, mode: str = "overwrite", **kwargs: Any) -> None:
        files = [(self._own_path(name), data) for name, data in (path if isinstance(path, dict) else {path: value}).items()]
        for name in {posixpath.dirname(name): name for name, _ in files}.values():
            self._make_parent(name)
        if self._intrans:
            for name, data in files:
                with self.open(name, "xb" if mode == "create" else "wb") as file:
                    file.write(data)
        else:
            self.export.write_files(files, "x" if mode == "create" else "w")

    def _run(self, operations: list[tuple[str, Message]], absent_ok: bool = False) -> None:
        results = list(self.export.run([operation for _, operation in operations]))
        for (path, _), result in zip(operations, results):
            if not absent_ok or result.get("Errno") != errno.ENOENT:
                checked(result, path)

    @contextlib.contextmanager
    def _batch(self, absent_ok: bool = False) -> Iterator[None]:
        operations: list[tuple[str, Message]] = []
        token = _gathered.set(operations)
        try:
            yield
        finally:
            _gathered.reset(token)
        self._run(operations, absent_ok)

    def _transfer(self, op: str, path: str, other: str) -> None:
        path, gathered = self._own_path(path), _gathered.get()
        operation = path, self.export.operation(op, path, Other=other)
        if gathered is None:
            self._run([operation])
        else:
            gathered.append(operation)

    def cp_file(self, path1: str, path2: str, **kwargs: Any) -> None:
        self._transfer("copy", path1, self.export.locate(self._own_path(path2)))

    def get_file(self, rpath: str, lpath: Any = None, outfile: Any = None, **kwargs: Any) -> None:
        if outfile is not None or hasattr(lpath, "write"):
            super().get_file(rpath, lpath, outfile=outfile, **kwargs)
        else:
            self._transfer("get", rpath, encode(os.path.abspath(lpath)))

    def put_file(self, lpath: Any, rpath: str, mode: str = "overwrite", **kwargs: Any) -> None:
        if mode == "create" and not os.path.isdir(lpath):
            with open(lpath, "rb") as source, self.open(rpath, "xb") as target:
                shutil.copyfileobj(source, target, MEMORY)
        else:
            self._transfer("put", rpath, encode(os.path.abspath(lpath)))

    def copy(self, path1: Any, path2: Any, recursive: bool = False, maxdepth: int | None = None, on_error: str | None = None, **kwargs: Any) -> None:
        with self._batch(absent_ok=on_error == "ignore" or (on_error is None and recursive)):
            super().copy(path1, path2, recursive=recursive, maxdepth=maxdepth, on_error=on_error, **kwargs)

    def get(self, rpath: Any, lpath: Any, *args: Any, **kwargs: Any) -> None:
        with self._batch():
            super().get(rpath, os.fspath(lpath) if isinstance(lpath, os.PathLike) else lpath, *args, **kwargs)

    def put(self, *args: Any, **kwargs: Any) -> None:
        with self._batch():
            super().put(*args, **kwargs)

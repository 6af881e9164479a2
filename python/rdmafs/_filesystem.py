"""The fsspec filesystem."""

from __future__ import annotations

import datetime
import errno
import io
import posixpath
from collections.abc import Sequence
from typing import Any

import fsspec
import fsspec.callbacks

from ._bulk import Outcome, read_ranges, write_files
from ._copy import Copy
from ._coroutines import Coroutines
from ._export import Addressed, by_export, checked, decode, details_of, encode, is_found
from ._file import CachedFile, File, flags_of
from ._helper import Message
from ._move import Move
from ._paths import (
    NAMED_SCHEME,
    SCHEME,
    Paths,
    anchor_of,
    parent_of,
    relative_path,
    without_scheme,
)
from ._plan import Step, absent, check_depth, is_list, listed, taken
from ._remove import remove
from ._sides import ANY_DEPTH, Local, Remote, Side, depth_below_match, entries_of
from ._staged import Staged, commit_all
from ._stream import bytes_of, note_change
from ._transfer import Transfer, check_whole


def _listed_details(name: str, info: Message) -> Message:
    """A link to a directory is listed as no directory, so that no walk enters it."""
    details = details_of(name, info)
    return {**details, "type": "other"} if details["islink"] and details["type"] == "directory" else details


def _listing(name: str, result: Message) -> tuple[Message, list[Message]]:
    return details_of(name, result["Info"]), [_listed_details(*entry) for entry in sorted(entries_of(name, result), key=lambda entry: entry[0])]


def _raise_first(outcomes: Sequence[object]) -> None:
    for outcome in outcomes:
        if isinstance(outcome, OSError):
            raise outcome


def _one_step(origin: Side, source: Any, destination: Side, target: Any) -> list[list[Step]]:
    return [[Step(origin.place(origin.name(source)), destination.place(destination.name(target)))]]


class NFSFileSystem(Coroutines, fsspec.AbstractFileSystem):  # type: ignore[misc]
    """An NFS export, or any directory below one. It acts as fsspec's LocalFileSystem does, and caches nothing.

    source is "NAME:", "host:/path" or a URL, and paths are relative to it. options are those of `rdmafs mount`.
    Without a source, a path begins with its server: "host[:port]/path". fsspec then passes a URL's as host, for paths with a leading slash.
    auto_mkdir makes the directories above a new file. zarr needs that, so it is on for a URL's filesystem and for an asynchronous one.
    """

    protocol = "nfs"
    root_marker = ""
    _scheme = SCHEME

    def __init__(
        self, source: str | None = None, options: str = "", auto_mkdir: bool | None = None, *, host: str | None = None, asynchronous: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.paths = Paths(self._scheme, source, host, options)
        self.auto_mkdir = (host is not None or asynchronous) if auto_mkdir is None else auto_mkdir
        self.asynchronous = self.async_impl = asynchronous
        if source is not None:
            self.root_marker = "/"
        # fsspec calls these on the class to read a URL, and on the instance to get a path of its own.
        self._strip_protocol, self._parent = self._own_path, self._own_parent  # type: ignore[method-assign]

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        return [without_scheme(each, cls._scheme) for each in path] if is_list(path) else without_scheme(path, cls._scheme)

    @classmethod
    def _parent(cls, path: Any) -> str:
        return parent_of(without_scheme(path, cls._scheme))

    @classmethod
    def _get_kwargs_from_urls(cls, path: str) -> Message:
        host = anchor_of(without_scheme(path, cls._scheme)) if path.startswith(cls._scheme) else ""
        return {"host": host} if host else {}

    def _isfilestore(self) -> bool:
        return True

    @property
    def fsid(self) -> str:
        return self.paths.url("/")

    @property
    def _remote(self) -> Remote:
        return Remote(self, self.paths)

    def _own_path(self, path: Any) -> Any:
        return [self.paths.name(each) for each in path] if is_list(path) else self.paths.name(path)

    def _own_parent(self, path: Any) -> str:
        return parent_of(self.paths.name(path))

    def unstrip_protocol(self, name: str) -> str:
        return self.paths.url(self.paths.name(name))

    def _call(self, op: str, name: str, **fields: Any) -> Message:
        return self.paths.export(name).call(op, name, **fields)

    def stats(self, path: str | None = None) -> Message:
        """Return the transport and the counters of a path's export, as `rdmafs stats --json` names them.

        Without a path it is the source's, or else that of the last path used. All who share the helper and the options share the counters.
        """
        result = self._call("stats", self.paths.name(path or self.root_marker or self.paths.latest))
        of_a_mount = "mount_point", "pid", "started", "build", "cache", "process", "busiest"
        return {"transport": result.get("Transport", ""), **{key: value for key, value in result["Stats"].items() if key not in of_a_mount}}

    def info(self, path: str, **kwargs: Any) -> Message:
        name = self.paths.name(path)
        return details_of(name, self._call("stat", name, Flags="L")["Info"])

    def sizes(self, paths: Sequence[str]) -> list[int]:
        return [result["Info"]["Size"] for result in self._remote.run_all("stat", [self.paths.name(path) for path in paths], Flags="L")]

    def _look(self, path: str, flags: str) -> Message:
        """Return info, or nothing if the path leads nowhere."""
        name = self.paths.name(path)
        (result,) = self._remote.ask("stat", [name], Flags=flags)
        return details_of(name, result["Info"]) if is_found(result, name) else {}

    def exists(self, path: str, **kwargs: Any) -> bool:
        return bool(self._look(path, "L"))

    def lexists(self, path: str, **kwargs: Any) -> bool:
        return bool(self._look(path, ""))

    def isdir(self, path: str) -> bool:
        return self._look(path, "L").get("type") == "directory"

    def isfile(self, path: str) -> bool:
        return self._look(path, "L").get("type") == "file"

    def islink(self, path: str) -> bool:
        return bool(self._look(path, "").get("islink"))

    def modified(self, path: str) -> datetime.datetime:
        return datetime.datetime.fromtimestamp(self.info(path)["mtime"], datetime.timezone.utc)

    def created(self, path: str) -> datetime.datetime:
        """As for a local file on Linux, it is the time of the last change of any kind."""
        return datetime.datetime.fromtimestamp(self.info(path)["created"], datetime.timezone.utc)

    def ls(self, path: str, detail: bool = False, **kwargs: Any) -> list[Any]:
        name = self.paths.name(path)
        itself, entries = _listing(name, self._call("list", name, Depth=1))
        entries = entries if itself["type"] == "directory" else [itself]
        return entries if detail else [entry["name"] for entry in entries]

    def find(self, path: str, maxdepth: int | None = None, withdirs: bool = False, detail: bool = False, **kwargs: Any) -> Any:
        check_depth(maxdepth)
        name = self.paths.name(path)
        (result,) = self._remote.ask("list", [name], Depth=maxdepth or ANY_DEPTH)
        if not is_found(result, name):
            if kwargs.get("on_error") == "raise":
                checked(result, name)
            return {} if detail else []
        if kwargs.get("on_error") == "raise" and "Forbidden" in result:
            raise OSError(errno.EACCES, "this directory may not be read", name.rstrip("/") + decode(result["Forbidden"][0]))
        itself, entries = _listing(name, result)
        found = {entry["name"]: entry for entry in [itself, *entries] if withdirs or entry["type"] != "directory"}
        return found if detail else list(found)

    def du(self, path: str, total: bool = True, maxdepth: int | None = None, withdirs: bool = False, **kwargs: Any) -> Any:
        """The listing has the sizes, which fsspec would ask for one by one."""
        sizes = {name: details["size"] for name, details in self.find(path, maxdepth, withdirs, detail=True, **kwargs).items()}
        return sum(sizes.values()) if total else sizes

    def glob(self, path: str, maxdepth: int | None = None, detail: bool = False, **kwargs: Any) -> Any:
        check_depth(maxdepth)
        name = self.paths.name(path)
        if (root := self._remote.pattern_root(name)) is not None:
            found = self._remote.matches(path, root, maxdepth, **kwargs)
        else:
            found = {name: details} if (details := self._look(name, "L")) else {}
        return found if detail else list(found)

    def expand_path(self, path: Any, recursive: bool = False, maxdepth: int | None = None, **kwargs: Any) -> list[str]:
        check_depth(maxdepth)
        side, named, matched = self._remote, [], {}
        for each in listed(path):
            name = self.paths.name(each)
            if not kwargs.get("assume_literal") and (root := side.pattern_root(name)) is not None:
                matched.update(side.matches(each, root, maxdepth))
            else:
                named.append(name)
        names = {*named, *matched}
        if recursive:
            found = [name for name, result in zip(named, side.ask("stat", named, Flags="L")) if is_found(result, name)]
            others = [name for name, details in matched.items() if details["type"] != "file"]
            names = {*matched, *side.trees(found, maxdepth), *side.trees(others, depth_below_match(maxdepth))}
        if not names:
            raise absent(path)
        return sorted(names)

    def mkdir(self, path: str, create_parents: bool = True, mode: int = 0o777, **kwargs: Any) -> None:
        self._call("mkdir", self.paths.name(path), Flags="rx" * create_parents, Mode=mode & 0o7777)

    def makedirs(self, path: str, exist_ok: bool = False) -> None:
        if exist_ok:
            self._call("mkdir", self.paths.name(path), Flags="r")
        else:
            self.mkdir(path)

    def touch(self, path: str, truncate: bool = True, **kwargs: Any) -> None:
        name = self.paths.name(path)
        if not truncate:
            (result,) = self._remote.ask("touch", [name])
            if result.get("Errno") != errno.ENOENT:
                checked(result, name)
                return
        note_change(self._call("open", name, Flags="w" if truncate else "a", Parents=self.auto_mkdir)["Info"]["Handle"])

    def chmod(self, path: str, mode: int) -> None:
        self._call("chmod", self.paths.name(path), Mode=mode & 0o7777)

    def link(self, src: str, dst: str, **kwargs: Any) -> None:
        source = self.paths.name(src)
        self._call("link", self.paths.name(dst), **self.paths.export(source).as_other(source))

    def symlink(self, src: str, dst: str, **kwargs: Any) -> None:
        """Make dst a link to the path src. Its text is relative, so that it holds wherever the export is mounted."""
        target, name = self.paths.name(src), self.paths.name(dst)
        export, link = self.paths.export(target), self._remote.place(name)
        if export.server != link.server.server:
            raise OSError(errno.EXDEV, "a link cannot lead to another server", target, None, name)
        self._call("symlink", name, Other=encode(relative_path("/" + decode(export.locate(target)), posixpath.dirname(link.real[1]))))

    def rmdir(self, path: str) -> None:
        self._call("rmdir", self._own_path(path))

    def rm_file(self, path: str) -> None:
        self._call("remove", self._own_path(path))

    def rm(self, path: Any, recursive: bool = False, maxdepth: int | None = None) -> None:
        remove(self._remote, listed(path), recursive, maxdepth)

    def mv(self, path1: Any, path2: Any, recursive: bool = False, maxdepth: int | None = None, **kwargs: Any) -> None:
        """Each source is renamed, atomically. A directory goes whole, whatever recursive says, unless maxdepth is given."""
        Move(self._remote, maxdepth, self.auto_mkdir).run(path1, path2)

    def _open(self, path: str, mode: str = "rb", block_size: int | None = None, autocommit: bool = True, **kwargs: Any) -> io.IOBase:
        name, flags, size = self.paths.name(path), flags_of(mode), block_size if isinstance(block_size, int) and block_size > 0 else None
        if flags == "r" and kwargs.get("cache_type"):
            return CachedFile(self, name, self._call("open", name, Flags=flags)["Info"], size, kwargs["cache_type"], kwargs.get("cache_options"))
        if autocommit or "r" in flags:
            return File(self, name, flags, self._call("open", name, Flags=flags, Parents=self.auto_mkdir and "r" not in flags)["Info"], size)
        if "a" in flags:
            raise ValueError("a transaction can only replace whole files: open them with mode 'wb'")
        if (replaces := self.lexists(name)) and "x" in flags:
            raise taken(name)
        staged = Staged(self.paths.export(name), name, exclusive="x" in flags)
        # It is private until commit gives it the rights of the file that it replaces.
        (result,) = self._remote.ask("open", [staged.name], Flags="w", Parents=self.auto_mkdir, Private=replaces and self.isfile(name))
        return File(self, name, flags, checked(result, name)["Info"], size, staged)

    def cat_file(self, path: str, start: int | None = None, end: int | None = None, **kwargs: Any) -> Outcome:
        return self.cat_ranges([path], [start], [end], on_error="raise", compression=kwargs.get("compression"))[0]

    def cat_ranges(self, paths: Sequence[str], starts: Any, ends: Any, max_gap: int | None = None, on_error: str = "return", **kwargs: Any) -> list[Outcome]:
        starts, ends = (each if hasattr(each, "__len__") else [each] * len(paths) for each in (starts, ends))
        if not isinstance(paths, (list, tuple)) or not len(paths) == len(starts) == len(ends):
            raise ValueError("give a list of paths, and as many starts and ends")
        if kwargs.get("compression"):
            return [self._decompressed(*each, on_error, kwargs["compression"]) for each in zip(paths, starts, ends)]
        ranges = zip(map(self.paths.name, paths), starts, ends)
        outcomes = by_export([(self.paths.export(each[0]), each) for each in ranges], read_ranges)
        if on_error != "return":
            _raise_first(outcomes)
        return outcomes

    def _decompressed(self, path: str, start: int | None, end: int | None, on_error: str, compression: str) -> Outcome:
        try:
            return bytes(super().cat_file(path, start, end, compression=compression))
        except OSError as error:
            if on_error != "return":
                raise
            return error

    def cat(self, path: Any, recursive: bool = False, on_error: str = "raise", **kwargs: Any) -> Any:
        paths = self.expand_path(path, recursive=recursive)
        if not is_list(path) and paths == [self._own_path(path)]:
            return self.cat_file(paths[0], **kwargs)
        outcomes = self.cat_ranges(paths, kwargs.get("start"), kwargs.get("end"), on_error="raise" if on_error == "raise" else "return", compression=kwargs.get("compression"))
        return {
            name: outcome
            for name, outcome in zip(paths, outcomes)
            if on_error == "return" or isinstance(outcome, bytes)
        }  # fmt: skip

    def pipe_file(self, path: str, value: Any, mode: str = "overwrite", **kwargs: Any) -> None:
        self.pipe({path: value}, mode=mode, **kwargs)

    def pipe(self, path: Any, value: Any = None, mode: str = "overwrite", **kwargs: Any) -> None:
        files = [(self.paths.name(name), bytes_of(data)) for name, data in (path if isinstance(path, dict) else {path: value}).items()]
        flags = "x" if mode == "create" else "w"
        if self._intrans or kwargs.get("compression"):
            for name, data in files:
                with self.open(name, flags + "b", compression=kwargs.get("compression")) as file:
                    file.write(data)
        else:
            files = list(dict(files).items())  # Two spellings of one name must not be written side by side.
            _raise_first(by_export([(self.paths.export(file[0]), file) for file in files], lambda export, some: write_files(export, some, flags, self.auto_mkdir)))

    def _copying(self, source: str, target: str) -> Addressed:
        export = self.paths.export(source)
        return export, export.operation("copy", source, **self.paths.export(target).as_other(target))

    def _getting(self, source: str, local: str) -> Addressed:
        export = self.paths.export(source)
        return export, export.operation("get", source, Other=encode(local))

    def _putting(self, local: str, target: str) -> Addressed:
        export = self.paths.export(target)
        return export, export.operation("put", target, Other=encode(local))

    def _local(self, remote: Any) -> Local:
        return Local(self.paths.export(self.paths.name(listed(remote)[0])))

    def cp_file(self, path1: str, path2: str, callback: Any = None, **kwargs: Any) -> None:
        side = self._remote
        ((step,),) = rounds = _one_step(side, path1, side, path2)
        if step.source.exists and not step.source.is_directory and step.source.followed == step.target.followed:
            raise step.same_file()
        Transfer(self._copying, callback, single=True).run(rounds)

    def get_file(self, rpath: str, lpath: Any = None, callback: Any = None, outfile: Any = None, **kwargs: Any) -> None:
        if outfile is None and not hasattr(lpath, "write"):
            Transfer(self._getting, callback, single=True).run(_one_step(self._remote, rpath, self._local(rpath), lpath))
            return
        callback, outfile = callback or fsspec.callbacks.NoOpCallback(), lpath if outfile is None else outfile
        with self.open(rpath, "rb") as file:
            callback.set_size(file.size)
            while data := file.read(self.blocksize):
                outfile.write(data)
                callback.relative_update(len(data))

    def put_file(self, lpath: Any, rpath: str, callback: Any = None, mode: str = "overwrite", **kwargs: Any) -> None:
        self._put_rounds(Transfer(self._putting, callback, single=True), _one_step(self._local(rpath), lpath, self._remote, rpath), mode)

    def _put_rounds(self, transfer: Transfer, rounds: list[list[Step]], mode: str) -> None:
        if self._intrans:
            self.transaction.files.extend(transfer.stage(self._remote, rounds, exclusive=mode == "create"))
        elif mode == "create":
            commit_all(transfer.stage(self._remote, rounds, exclusive=True))
        else:
            transfer.run(rounds)

    def copy(self, path1: Any, path2: Any, recursive: bool = False, maxdepth: int | None = None, on_error: str | None = None, **kwargs: Any) -> None:
        side, tolerated = self._remote, errno.ENOENT if on_error == "ignore" or (on_error is None and recursive) else None
        Transfer(self._copying, kwargs.get("callback"), tolerated=tolerated).run(Copy(side, side, recursive, maxdepth).plan(path1, path2))
        if on_error != "ignore":
            check_whole(side.forbidden)

    def get(self, rpath: Any, lpath: Any, recursive: bool = False, callback: Any = None, maxdepth: int | None = None, **kwargs: Any) -> None:
        if listed(rpath):
            origin = self._remote
            Transfer(self._getting, callback).run(Copy(origin, self._local(rpath), recursive, maxdepth).plan(rpath, lpath))
            check_whole(origin.forbidden)

    def put(self, lpath: Any, rpath: Any, recursive: bool = False, callback: Any = None, maxdepth: int | None = None, **kwargs: Any) -> None:
        if listed(lpath):
            origin = self._local(rpath)
            rounds = Copy(origin, self._remote, recursive, maxdepth).plan(lpath, rpath)
            self._put_rounds(Transfer(self._putting, callback), rounds, kwargs.get("mode", "overwrite"))
            check_whole(origin.forbidden)


class NamedFileSystem(NFSFileSystem):
    """The scheme rdmafs. Without a source, a path begins with the name of its export: "NAME/path"."""

    protocol = "rdmafs"
    _scheme = NAMED_SCHEME

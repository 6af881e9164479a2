"""Open files. The helper keeps nothing for one: it is a handle and an offset."""

from __future__ import annotations

import contextlib
import errno
import io
import operator
import os
from collections.abc import Callable, Iterator
from typing import Any

from fsspec.spec import AbstractBufferedFile

from ._arrow import guard_exit
from ._export import LARGEST_OFFSET, Export
from ._helper import MEMORY, Message
from ._staged import Staged
from ._stream import Appender, ReadAhead, WriteBehind, bytes_of, note_change
from ._unclosed import flush_at_exit, report_loss

_BUFFER = 256 << 10
_DELEGATED = (
    "close", "read", "read1", "readable", "readinto", "readinto1", "readline", "readlines", "seek", "seekable", "tell", "truncate", "writable", "write", "_dealloc_warn",
)  # fmt: skip


def flags_of(mode: str) -> str:
    """Return one of r, w, x and a, and a plus if the mode has one."""
    letters = set(mode)
    if len(letters) != len(mode) or len(kind := letters - {"b", "+"}) != 1 or not kind <= set("rwxa"):
        raise ValueError(f"invalid mode: {mode!r}")
    return kind.pop() + "+" * ("+" in letters)


class Raw(io.RawIOBase):
    """Unlike a local one it may hold data back, until it is flushed or closed."""

    def __init__(self, export: Export, path: str, info: Message, flags: str) -> None:
        self.export, self.name, self.info, self.flags = export, path, info, flags
        self.size: int = info["Size"]
        # With a+, LocalFileSystem reads from the start.
        self.offset = self.size if flags == "a" else 0
        self._owner, self._abandoned = 0, False
        if "w" in flags:
            note_change(info["Handle"])
        guard_exit()

    def _streams(self) -> tuple[ReadAhead, WriteBehind, Appender]:
        """A forked child has its own. What was on its way is the parent's to finish."""
        if self._owner != os.getpid():
            file = self.export, self.name, self.info["Handle"]
            self._own_streams = ReadAhead(*file), WriteBehind(*file), Appender(*file)
            self._owner = os.getpid()
            if self.writable():
                flush_at_exit(self, self.name)
        return self._own_streams

    def readable(self) -> bool:
        return self.flags in ("r", "r+", "w+", "x+", "a+")

    def writable(self) -> bool:
        return self.flags != "r"

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.offset

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            self.flush()
            self.size = self.export.call("stat", self.name, Handle=self.info["Handle"])["Info"]["Size"]
        elif whence not in (io.SEEK_SET, io.SEEK_CUR):
            raise OSError(errno.EINVAL, "there is no seek to a hole or to data", self.name)
        offset += (0, self.offset, self.size)[whence]
        if not 0 <= offset <= LARGEST_OFFSET:
            raise OSError(errno.EINVAL, "an offset that no file can have", self.name)
        self.offset = offset
        return offset

    def _read(self, length: int, take: Callable[[memoryview], object]) -> int:
        self.flush()
        start = self.offset
        self.offset = self._streams()[0].read(start, min(start + length, LARGEST_OFFSET), self.size, take)
        if self.offset > start:
            self.size = max(self.size, self.offset)
        return self.offset - start

    def readinto(self, buffer: Any) -> int:
        rest = bytes_of(buffer)
        if self.flags == "a+":  # Its buffer is large only for the sake of its writes.
            rest = rest[:_BUFFER]

        def take(piece: memoryview) -> None:
            nonlocal rest
            rest[: len(piece)] = piece
            rest = rest[len(piece) :]

        return self._read(len(rest), take)

    def read_bytes(self, length: int) -> bytes:
        whole = io.BytesIO()  # Unlike a list of pieces, it becomes bytes without another copy.
        self._read(length, whole.write)
        return whole.getvalue()

    def readall(self) -> bytes:
        return self.read_bytes(LARGEST_OFFSET)

    def write(self, buffer: Any) -> int:
        data, (ahead, behind, appender) = bytes_of(buffer), self._streams()
        ahead.drop()
        if "a" in self.flags and data:
            try:
                length, self.offset = appender.write(self.info["Inode"], data)
            except OSError as error:
                self._report(error)
                raise
        else:
            behind.write(self.offset, data)
            length, self.offset = len(data), self.offset + len(data)
        self.size = max(self.size, self.offset)
        return length

    def truncate(self, size: int | None = None) -> int:
        size = self.offset if size is None else operator.index(size)
        if not self.writable():
            raise io.UnsupportedOperation("truncate")
        if not 0 <= size <= LARGEST_OFFSET:
            raise OSError(errno.EINVAL, "a size that no file can have", self.name)
        self.flush()
        self.export.call("truncate", self.name, Handle=self.info["Handle"], Size=size)
        note_change(self.info["Handle"])
        self.size = size
        return size

    def flush(self) -> None:
        self._streams()[1].flush()

    def drop(self) -> None:
        """Give up what is on its way."""
        for stream in self._streams():
            stream.drop()

    def close(self) -> None:
        try:
            super().close()
        except BaseException as error:
            self._streams()[1].fail(error)
            self._report(error)
            raise
        finally:
            self.drop()

    def _dealloc_warn(self, source: object) -> None:
        """Python calls this before it closes a file that has become garbage. Before 3.13 it then ignores any failure."""
        self._abandoned = True

    def _report(self, error: BaseException) -> None:
        if self._abandoned and isinstance(error, OSError):
            report_loss(self.name, error)

    def __del__(self) -> None:
        """The buffer above closes it. In a cycle of garbage this could come first, and that would lose its data."""


class File(io.BufferedIOBase):
    """What has been flushed is on the server's disk. A staged file gets its name from commit.

    It wraps a BufferedReader or one of its kin, because libraries take those for local files:
    pandas would write to the local path of that `name`, and numpy before 1.25 asks for a descriptor.
    """

    def __init__(self, fs: Any, path: str, flags: str, info: Message, block_size: int | None, staged: Staged | None = None, offset: int = 0) -> None:
        self.fs, self.path, self.mode, self._staged = fs, path, flags[0] + "b" + flags[1:], staged
        # Each flush of an appender is to reach the file's end in one piece.
        self.blocksize = block_size or (MEMORY if "a" in flags else _BUFFER)
        self._raw = Raw(fs.paths.export(path), path, info, flags)
        kind = io.BufferedRandom if "+" in flags else io.BufferedReader if flags == "r" else io.BufferedWriter
        self._buffered = kind(self._raw, self.blocksize)
        if self._raw.writable():
            flush_at_exit(self._buffered, path)
            flush_at_exit(self._raw, path)
        for method in _DELEGATED + ("peek",) * self._raw.readable():
            setattr(self, method, getattr(self._buffered, method))
        if offset:
            self.seek(offset)

    @property
    def closed(self) -> bool:
        return self._buffered.closed

    @property
    def size(self) -> int:
        return self._raw.size

    def flush(self) -> None:
        self._buffered.flush()
        self._raw.flush()

    def __repr__(self) -> str:
        return f"<File {self.fs.unstrip_protocol(self.path)!r}, mode {self.mode!r}>"

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._buffered)

    def __del__(self) -> None:
        """The wrapped file closes itself later. In `fs.open(path).read()` its method outlives this object."""

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        if self._raw.flags[0] != "r":
            raise ValueError("a file that is open for writing cannot be pickled")
        self.flush()
        return File, (self.fs, self.path, self._raw.flags, self._raw.info, self.blocksize, None, self.tell())

    def commit(self) -> None:
        try:
            self.close()
            self._raw.flush()  # It raises a loss again, which the program may have passed over.
        except OSError:
            with contextlib.suppress(OSError):
                self.discard()
            raise
        if self._staged:
            self._staged.commit()

    def discard(self) -> None:
        """Drop what has not been flushed. Only a file that has yet to get its name is removed."""
        self._raw.drop()
        with contextlib.suppress(OSError):
            self._raw.close()
        if self._staged:
            self._staged.discard()


class CachedFile(AbstractBufferedFile):  # type: ignore[misc]
    """A file that is read through one of fsspec's caches, as blockcache and cache_type ask for."""

    def __init__(self, fs: Any, path: str, info: Message, block_size: int | None, cache_type: str, cache_options: Message | None) -> None:
        self._info = info
        super().__init__(fs, path, "rb", block_size, cache_type=cache_type, cache_options=cache_options, size=info["Size"])

    def _fetch_range(self, start: int, end: int) -> bytes:
        """Each fetch has a place of its own in the file, since some caches fetch on another thread."""
        with Raw(self.fs.paths.export(self.path), self.path, self._info, "r") as raw:
            raw.seek(start)
            return raw.read_bytes(min(end, self.size) - start)

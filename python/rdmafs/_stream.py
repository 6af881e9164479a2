"""Reading ahead and writing behind. A file's pieces travel on several connections, so that Python copies one while the others are on their way."""

from __future__ import annotations

import collections
import errno
import threading
import weakref
from collections.abc import Callable
from typing import Any

from ._export import LARGEST_OFFSET, Export, checked
from ._helper import MEMORY, Message, borrow, has_spare

READ_PIECE, WRITE_PIECE = 4 << 20, 8 << 20
_IN_FLIGHT = 4
_MAX_EXTENTS = 4096
# Reading ahead begins once a program has read this much in order.
_SHORTEST_RUN = 512 << 10


def bytes_of(buffer: Any) -> memoryview:
    view = memoryview(buffer)
    return view.cast("B") if view.nbytes else memoryview(b"")


class _Changes:
    """How often this process has changed a file that it has open."""

    count = 0


_changes: weakref.WeakValueDictionary[str, _Changes] = weakref.WeakValueDictionary()


def note_change(handle: str) -> None:
    """Outdate what has been read ahead of a file. It is called once the server has the change."""
    if changes := _changes.get(handle):
        changes.count += 1


class _Piece:
    """A range of a file, and the connection whose memory has its data."""

    def __init__(self, start: int, end: int) -> None:
        self.start, self.end, self.through = start, end, borrow()
        # A read has its result once that has come. A write has length bytes, and its extents by their place in the memory.
        self.result: Message | None = None
        self.extents: dict[int, Message] = {}
        self.length = 0


class _Stream:
    def __init__(self, export: Export, path: str, handle: str) -> None:
        self._export, self._path, self._handle = export, path, handle
        self._sent: collections.deque[_Piece] = collections.deque()

    def _send(self, piece: _Piece, op: str, **fields: Any) -> None:
        self._sent.append(piece)
        piece.through.send(self._export.batch([self._export.operation(op, self._path, Handle=self._handle, **fields)]))

    def drop(self) -> None:
        """Give up what is on its way."""
        while self._sent:
            self._sent.pop().through.give_back()


class ReadAhead(_Stream):
    def __init__(self, export: Export, path: str, handle: str) -> None:
        super().__init__(export, path, handle)
        # The latest reads have followed each other over this range.
        self._run_start = self._run_end = 0
        self._changes, self._seen = _changes.setdefault(handle, _Changes()), 0

    def read(self, start: int, end: int, size: int, take: Callable[[memoryview], object]) -> int:
        """Lend take the range's data, in order, and return where that ends. size, the last one seen, only plans the reads."""
        if (count := self._changes.count) != self._seen:
            self.drop()
            self._seen, self._run_start = count, start
        if start != self._run_end:
            self._run_start = start
        run, position = start - self._run_start, start
        ahead = min(run // 2, _IN_FLIGHT * READ_PIECE) if run >= _SHORTEST_RUN else 0
        try:
            while position < end:
                while self._sent and not self._sent[0].start <= position < self._sent[0].end:
                    self._sent.popleft().through.give_back()
                self._request(position, end, size, ahead)
                piece = self._sent[0]
                if piece.result is None:
                    piece.result = checked(piece.through.receive()[0], self._path)
                data = piece.through.memory[position - piece.start : min(end - piece.start, piece.result.get("Length", 0))]
                take(data)
                position += len(data)
                if position < min(end, piece.end):
                    self.drop()
                    break
                if position == piece.end:
                    self._sent.popleft().through.give_back()
        except BaseException:
            self.drop()
            raise
        self._run_end = position
        return position

    def _request(self, position: int, end: int, size: int, ahead: int) -> None:
        while len(self._sent) < _IN_FLIGHT:
            start = self._sent[-1].end if self._sent else position
            if start < end and (start < size or not self._sent):
                length = end - start
            elif end <= start < min(end + ahead, size) and has_spare():
                length = min(ahead // 2, size - start)
            else:
                return
            piece = _Piece(start, start + min(length, READ_PIECE))
            self._send(piece, "read", Size=size, Start=piece.start, End=piece.end)


class Appender(_Stream):
    """After Ctrl-C a buffer writes its data again, though the server may have it. So an interrupted append stays on its way, and stands for that second one."""

    def write(self, inode: int, data: memoryview) -> tuple[int, int]:
        """Return how much of the data, which is not empty, has been appended, and the offset at which that has ended."""
        if self._sent and self._sent[0].through.memory[: self._sent[0].length] != data[: self._sent[0].length]:
            self._finish()
        if not self._sent:
            piece = _Piece(0, 0)
            try:
                piece.length = min(len(data), MEMORY)
                piece.through.memory[: piece.length] = data[: piece.length]
                self._send(piece, "append", Length=piece.length, Inode=inode)
            except BaseException:
                self.drop()
                raise
        return self._finish()

    def _finish(self) -> tuple[int, int]:
        piece = self._sent[0]
        try:
            if piece.result is None:
                piece.result = piece.through.wait()[0]  # Unlike receive, it can be repeated.
                piece.through.receive()
            note_change(self._handle)
            end = checked(piece.result, self._path)["End"]
        except OSError:
            self.drop()
            raise
        self.drop()
        return piece.length, end


class WriteBehind(_Stream):
    """Once data has been lost, every later call raises that failure."""

    def __init__(self, export: Export, path: str, handle: str) -> None:
        super().__init__(export, path, handle)
        self._lock = threading.RLock()
        self._filling: _Piece | None = None
        self._failure: tuple[int | None, str | None] | None = None

    def write(self, offset: int, data: memoryview) -> None:
        if offset + len(data) > LARGEST_OFFSET:
            raise OSError(errno.EFBIG, "an offset that no file can have", self._path)
        with self._lock:
            while data:
                self._check()
                piece = self._filling = self._filling or _Piece(offset, offset)
                part = data[: WRITE_PIECE - piece.length]
                piece.through.memory[piece.length : piece.length + len(part)] = part
                piece.start, piece.end = min(piece.start, offset), max(piece.end, offset + len(part))
                piece.extents[piece.length] = {"Start": offset, "Length": len(part)}
                piece.length += len(part)
                offset, data = offset + len(part), data[len(part) :]
                if piece.length == WRITE_PIECE or len(piece.extents) >= _MAX_EXTENTS:
                    self._send_filling()
            if not has_spare():
                self.flush()

    def flush(self) -> None:
        """Return when all is on the server's disk."""
        with self._lock:
            self._check()
            self._send_filling()
            while self._sent:
                self._finish_oldest()

    def drop(self) -> None:
        if self._filling:
            self._sent.append(self._filling)
            self._filling = None
        super().drop()

    def _check(self) -> None:
        if self._failure:
            raise OSError(*self._failure, self._path)

    def _send_filling(self) -> None:
        if not (piece := self._filling):
            return
        # Pieces run side by side, so one that overlaps another waits for it.
        while len(self._sent) >= _IN_FLIGHT or any(each.start < piece.end and piece.start < each.end for each in self._sent):
            self._finish_oldest()
        try:
            self._filling = None
            self._send(piece, "write", Length=piece.length, Extents=[extent for at, extent in piece.extents.items() if at < piece.length])
        except BaseException as error:
            self.fail(error)
            raise

    def _finish_oldest(self) -> None:
        through = self._sent[0].through
        try:
            through.wait()  # Ctrl-C most likely comes here, where it loses nothing.
        except ConnectionResetError as error:
            self.fail(error)
            raise
        try:
            note_change(self._handle)
            checked(through.receive()[0], self._path)
            self._sent.popleft().through.give_back()
        except BaseException as error:
            self.fail(error)
            raise

    def fail(self, error: BaseException) -> None:
        self._failure = (error.errno, error.strerror) if isinstance(error, OSError) else (errno.EIO, "a write was interrupted, and its data may be lost")
        self.drop()

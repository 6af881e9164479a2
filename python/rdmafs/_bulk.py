"""Whole files and ranges, by name and many at a time."""

from __future__ import annotations

import io
from collections.abc import Sequence
from typing import Optional, Union

from ._export import LARGEST_OFFSET, Export, error_of
from ._helper import MAX_OPERATIONS, MEMORY, Connection, Message, connection
from ._stream import READ_PIECE, WRITE_PIECE, ReadAhead, WriteBehind, note_change

Range = tuple[str, Optional[int], Optional[int]]
Outcome = Union[bytes, OSError]


def _offset(number: int) -> int:
    """A slice takes numbers of any size, and the helper those of 64 bits."""
    return max(-LARGEST_OFFSET, min(int(number), LARGEST_OFFSET))


class Reading:
    """Ranges on their way. Whoever drives it sends each batch, and waits for the answer in a way of its own."""

    def __init__(self, export: Export, ranges: Sequence[Range]) -> None:
        self._export, self._ranges = export, ranges
        self.outcomes: list[Outcome] = [b""] * len(ranges)
        self._waiting = [
            (index, export.operation("read", path, Start=_offset(start or 0), End=None if end is None else _offset(end), Most=READ_PIECE))
            for index, (path, start, end) in enumerate(ranges)
        ][::-1]
        self._sent: list[tuple[int, Message]] = []
        # These have their first piece, and the rest is read as a stream.
        self._begun: list[tuple[int, Message]] = []

    @property
    def is_done(self) -> bool:
        return not self._waiting and not self._begun

    def send(self, through: Connection) -> None:
        """The length of a read is known once it has been tried, and it then has a handle."""
        self._sent, known = [], 0
        while self._waiting and len(self._sent) < MAX_OPERATIONS and known + READ_PIECE <= MEMORY:
            self._sent.append(self._waiting.pop())
            if "Handle" in (operation := self._sent[-1][1]):
                known += min(operation["End"] - operation["Start"], READ_PIECE)
        through.send(self._export.batch([each for _, each in self._sent]))

    def receive(self, through: Connection) -> None:
        """What there was no room for is read later, and must come from the same files."""
        for (index, operation), result in zip(self._sent, through.receive()):
            at, start, end = result.get("At", 0), result.get("Start", 0), result.get("End", 0)
            self.outcomes[index] = error_of(result, self._ranges[index][0]) or bytes(through.memory[at : at + result.get("Length", 0)])
            if start < end:
                found = {key: result["Info"][key] for key in ("Handle", "Size")} if "Info" in result else {}
                (self._begun if self.outcomes[index] else self._waiting).append((index, {**operation, **found, "Start": start, "End": end}))

    def finish(self) -> list[Outcome]:
        while not self.is_done:
            if self._begun:
                index, rest = self._begun.pop()
                self.outcomes[index] = _read_rest(self._export, self._ranges[index][0], rest, self.outcomes[index])
            else:
                with connection() as through:
                    self.send(through)
                    self.receive(through)
        return self.outcomes


def read_ranges(export: Export, ranges: Sequence[Range]) -> list[Outcome]:
    return Reading(export, ranges).finish()


def _read_rest(export: Export, path: str, rest: Message, head: Outcome) -> Outcome:
    assert isinstance(head, bytes)
    whole = io.BytesIO()
    whole.write(head)
    try:
        ReadAhead(export, path, rest["Handle"]).read(rest["Start"], rest["End"], rest["Size"], whole.write)
    except OSError as error:
        return error
    return whole.getvalue()


def write_files(export: Export, files: Sequence[tuple[str, memoryview]], flags: str, parents: bool) -> list[OSError | None]:
    """One that fails does not keep the others from being written whole."""
    failures: list[OSError | None] = []
    while len(failures) < len(files):
        batch, operations, at = [], [], 0
        with connection() as through:
            for path, data in files[len(failures) : len(failures) + MAX_OPERATIONS]:
                head = data if len(data) <= WRITE_PIECE else data[:0]
                if at + len(head) > MEMORY:
                    break
                through.memory[at : at + len(head)] = head
                batch.append((path, data[len(head) :]))
                operations.append(export.operation("open", path, Flags=flags, Parents=parents, At=at, Length=len(head)))
                at += len(head)
            results = through.run(export.batch(operations))
        failures += [error_of(result, path) or _finish_write(export, path, result, data) for (path, data), result in zip(batch, results)]
    return failures


def _finish_write(export: Export, path: str, opened: Message, data: memoryview) -> OSError | None:
    """data is what did not go with the open."""
    note_change(opened["Info"]["Handle"])
    if not data:
        return None
    stream = WriteBehind(export, path, opened["Info"]["Handle"])
    try:
        stream.write(0, data)
        stream.flush()
    except OSError as error:
        return error
    finally:
        stream.drop()
    return None

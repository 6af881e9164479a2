"""Whole files and ranges, by name and many at a time."""

from __future__ import annotations

import io
from collections.abc import Sequence
from typing import Optional, Union

from ._export import LARGEST_OFFSET, Export, error_of
from ._helper import MAX_OPERATIONS, MEMORY, Message, connection
from ._stream import READ_PIECE, WRITE_PIECE, ReadAhead, WriteBehind, note_change

Range = tuple[str, Optional[int], Optional[int]]
Outcome = Union[bytes, OSError]


def _offset(number: int) -> int:
    """A slice takes numbers of any size, and the helper those of 64 bits."""
    return max(-LARGEST_OFFSET, min(int(number), LARGEST_OFFSET))


def read_ranges(export: Export, ranges: Sequence[Range]) -> list[Outcome]:
    outcomes: list[Outcome] = [b""] * len(ranges)
    waiting = [
        (index, export.operation("read", path, Start=_offset(start or 0), End=None if end is None else _offset(end), Most=READ_PIECE))
        for index, (path, start, end) in enumerate(ranges)
    ][::-1]
    while waiting:
        for index, rest in _read_batch(export, _take_batch(waiting), ranges, outcomes):
            if outcomes[index]:
                outcomes[index] = _read_rest(export, ranges[index][0], rest, outcomes[index])
            else:
                waiting.append((index, rest))
    return outcomes


def _take_batch(waiting: list[tuple[int, Message]]) -> list[tuple[int, Message]]:
    """The length of a read is known once it has been tried, and it then has a handle."""
    batch: list[tuple[int, Message]] = []
    known = 0
    while waiting and len(batch) < MAX_OPERATIONS and known + READ_PIECE <= MEMORY:
        batch.append(waiting.pop())
        if "Handle" in (operation := batch[-1][1]):
            known += min(operation["End"] - operation["Start"], READ_PIECE)
    return batch


def _read_batch(export: Export, batch: list[tuple[int, Message]], ranges: Sequence[Range], outcomes: list[Outcome]) -> list[tuple[int, Message]]:
    """Return the reads of what there was no room for, which must come from the same files."""
    unfinished = []
    with connection() as through:
        for (index, operation), result in zip(batch, through.run(export.batch([each for _, each in batch]))):
            at, start, end = result.get("At", 0), result.get("Start", 0), result.get("End", 0)
            outcomes[index] = error_of(result, ranges[index][0]) or bytes(through.memory[at : at + result.get("Length", 0)])
            if start < end:
                found = {key: result["Info"][key] for key in ("Handle", "Size")} if "Info" in result else {}
                unfinished.append((index, {**operation, **found, "Start": start, "End": end}))
    return unfinished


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

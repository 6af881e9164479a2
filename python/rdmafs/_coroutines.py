"""What fsspec expects of an asynchronous filesystem. zarr 3 awaits a call for each chunk, and those that come together go as one batch."""

from __future__ import annotations

import asyncio
import concurrent.futures
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from typing import Any

from ._bulk import Outcome, Range, Reading, write_files
from ._export import Export, checked, details_of, is_found
from ._helper import Connection, Message, connection
from ._stream import bytes_of

_MAX_BATCHES = 4


class _Gathering:
    """One kind of call to one export, from one event loop."""

    def __init__(self, key: tuple[Any, ...], work: Callable[[list[Any]], Awaitable[Sequence[Any]]]) -> None:
        """work gives a result or an exception for each item."""
        self._key, self._work, self._loop = key, work, asyncio.get_running_loop()
        self._waiting: list[tuple[Any, asyncio.Future[Any]]] = []
        self._running: set[asyncio.Task[None]] = set()

    def add(self, item: Any) -> asyncio.Future[Any]:
        if not self._waiting:
            self._loop.call_soon(self._start)
        self._waiting.append((item, self._loop.create_future()))
        return self._waiting[-1][1]

    def _start(self, ended: asyncio.Task[None] | None = None) -> None:
        self._running -= {ended}
        if len(self._running) == _MAX_BATCHES:
            return
        batch, self._waiting = [each for each in self._waiting if not each[1].cancelled()], []
        if batch:
            task = self._loop.create_task(self._run(batch))
            self._running.add(task)
            task.add_done_callback(self._start)
        elif not self._running and _gatherings.get(self._key) is self:
            del _gatherings[self._key]

    async def _run(self, batch: list[tuple[Any, asyncio.Future[Any]]]) -> None:
        try:
            outcomes = await self._work([item for item, _ in batch])
        except asyncio.CancelledError:
            for _, future in batch:
                future.cancel()
            raise
        except Exception as error:  # noqa: BLE001
            outcomes = [error] * len(batch)
        for (_, future), outcome in zip(batch, outcomes):
            if not future.done():
                (future.set_exception if isinstance(outcome, Exception) else future.set_result)(outcome)


_gatherings: dict[tuple[Any, ...], _Gathering] = {}


def _gathered(work: Callable[..., Awaitable[Sequence[Any]]], export: Export, item: Any, *arguments: Any) -> asyncio.Future[Any]:
    key = asyncio.get_running_loop(), work, export, arguments
    if key not in _gatherings:
        _gatherings[key] = _Gathering(key, lambda items: work(export, items, *arguments))
    return _gatherings[key].add(item)


async def _on_own_thread(work: Callable[..., Sequence[Any]], *arguments: Any) -> Sequence[Any]:
    """It leaves the loop's pool to the program, and unlike one of that pool's threads it does not hold up the program's end."""
    outcome: concurrent.futures.Future[Sequence[Any]] = concurrent.futures.Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work(*arguments))
        except Exception as error:  # noqa: BLE001
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(outcome)


async def _await_results(through: Connection) -> None:
    loop, descriptor, readable = asyncio.get_running_loop(), through.socket.fileno(), asyncio.Event()
    while True:
        readable.clear()
        loop.add_reader(descriptor, readable.set)
        try:
            await readable.wait()
        finally:
            loop.remove_reader(descriptor)
        if through.take_reply():
            return


async def _read(export: Export, ranges: list[Range]) -> Sequence[Outcome]:
    """Most chunks come with the first batch. The loop waits for that itself, since a thread would cost more than the read."""
    reading = Reading(export, ranges)
    with connection() as through:
        reading.send(through)
        await _await_results(through)
        reading.receive(through)
    return reading.outcomes if reading.is_done else await _on_own_thread(reading.finish)


async def _write(export: Export, *arguments: Any) -> Sequence[Any]:
    return await _on_own_thread(write_files, export, *arguments)


async def _stat(export: Export, names: list[str]) -> Sequence[Message]:
    return await _on_own_thread(export.run, [export.operation("stat", name, Flags="L") for name in names])


def _on_thread(name: str) -> Callable[..., Coroutine[Any, Any, Any]]:
    async def call(fs: Any, *args: Any, batch_size: int | None = None, **kwargs: Any) -> Any:
        return await asyncio.to_thread(getattr(fs, name), *args, **kwargs)

    return call


class Coroutines:
    """A part of NFSFileSystem. Unlike fsspec's AsyncFileSystem it starts no event loop, which a fork would break."""

    async def _cat_file(self: Any, path: str, start: int | None = None, end: int | None = None, **kwargs: Any) -> Any:
        name = self.paths.name(path)
        return await _gathered(_read, self.paths.export(name), (name, start and int(start), end and int(end)))

    async def _pipe_file(self: Any, path: str, value: Any, mode: str = "overwrite", **kwargs: Any) -> None:
        name = self.paths.name(path)
        if self._intrans:
            await asyncio.to_thread(self.pipe_file, name, value, mode)
        else:
            await _gathered(_write, self.paths.export(name), (name, bytes_of(value)), "x" if mode == "create" else "w", self.auto_mkdir)

    async def _info(self: Any, path: str, **kwargs: Any) -> Message:
        name = self.paths.name(path)
        return details_of(name, checked(await _gathered(_stat, self.paths.export(name), name), name)["Info"])

    async def _exists(self: Any, path: str, **kwargs: Any) -> bool:
        name = self.paths.name(path)
        return is_found(await _gathered(_stat, self.paths.export(name), name), name)

    async def _walk(self: Any, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        steps = self.walk(*args, **kwargs)
        while step := await asyncio.to_thread(next, steps, None):
            yield step

    _cat, _cat_ranges, _pipe, _size, _sizes, _isdir, _isfile = map(_on_thread, ["cat", "cat_ranges", "pipe", "size", "sizes", "isdir", "isfile"])
    _ls, _find, _glob, _du, _expand_path = map(_on_thread, ["ls", "find", "glob", "du", "expand_path"])
    _mkdir, _makedirs, _rm, _rm_file, _mv_file = map(_on_thread, ["mkdir", "makedirs", "rm", "rm_file", "mv"])
    _copy, _cp_file, _get, _get_file, _put, _put_file = map(_on_thread, ["copy", "cp_file", "get", "get_file", "put", "put_file"])

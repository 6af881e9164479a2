"""What fsspec expects of an asynchronous filesystem. zarr 3 awaits a call for each chunk, and those that come together go as one batch."""

from __future__ import annotations

import asyncio
import contextlib
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from typing import Any

from ._bulk import read_ranges, write_files
from ._export import Export, checked, details_of, is_found
from ._helper import Message
from ._stream import bytes_of

_MAX_BATCHES = 4


class _Gathering:
    """One kind of call to one export, from one event loop. Each batch waits on a thread of its own, and leaves the loop's pool to the program."""

    def __init__(self, key: tuple[Any, ...], work: Callable[[list[Any]], Sequence[Any]]) -> None:
        """work returns a result or an exception for each item."""
        self._key, self._work, self._loop = key, work, asyncio.get_running_loop()
        self._waiting: list[tuple[Any, asyncio.Future[Any]]] = []
        self._running = 0

    def add(self, item: Any) -> asyncio.Future[Any]:
        if not self._waiting:
            self._loop.call_soon(self._start)
        self._waiting.append((item, self._loop.create_future()))
        return self._waiting[-1][1]

    def _start(self) -> None:
        if self._running == _MAX_BATCHES:
            return
        batch, self._waiting = [each for each in self._waiting if not each[1].cancelled()], []
        if batch:
            self._running += 1
            threading.Thread(target=self._run, args=[batch], daemon=True).start()
        elif not self._running and _gatherings.get(self._key) is self:
            del _gatherings[self._key]

    def _run(self, batch: list[tuple[Any, asyncio.Future[Any]]]) -> None:
        try:
            outcomes = self._work([item for item, _ in batch])
        except Exception as error:  # noqa: BLE001
            outcomes = [error] * len(batch)
        with contextlib.suppress(RuntimeError):  # The loop has been closed.
            self._loop.call_soon_threadsafe(self._finish, [future for _, future in batch], outcomes)

    def _finish(self, futures: list[asyncio.Future[Any]], outcomes: Sequence[Any]) -> None:
        for future, outcome in zip(futures, outcomes):
            if not future.done():
                (future.set_exception if isinstance(outcome, Exception) else future.set_result)(outcome)
        self._running -= 1
        self._start()


_gatherings: dict[tuple[Any, ...], _Gathering] = {}


def _gathered(work: Callable[..., Sequence[Any]], export: Export, item: Any, *arguments: Any) -> asyncio.Future[Any]:
    key = asyncio.get_running_loop(), work, export, arguments
    if key not in _gatherings:
        _gatherings[key] = _Gathering(key, lambda items: work(export, items, *arguments))
    return _gatherings[key].add(item)


def _stat(export: Export, names: list[str]) -> list[Message]:
    return export.run([export.operation("stat", name, Flags="L") for name in names])


def _on_thread(name: str) -> Callable[..., Coroutine[Any, Any, Any]]:
    async def call(fs: Any, *args: Any, batch_size: int | None = None, **kwargs: Any) -> Any:
        return await asyncio.to_thread(getattr(fs, name), *args, **kwargs)

    return call


class Coroutines:
    """A part of NFSFileSystem. Unlike fsspec's AsyncFileSystem it starts no event loop, which a fork would break."""

    async def _cat_file(self: Any, path: str, start: int | None = None, end: int | None = None, **kwargs: Any) -> Any:
        name = self.paths.name(path)
        return await _gathered(read_ranges, self.paths.export(name), (name, start and int(start), end and int(end)))

    async def _pipe_file(self: Any, path: str, value: Any, mode: str = "overwrite", **kwargs: Any) -> None:
        name = self.paths.name(path)
        if self._intrans:
            await asyncio.to_thread(self.pipe_file, name, value, mode)
        else:
            await _gathered(write_files, self.paths.export(name), (name, bytes_of(value)), "x" if mode == "create" else "w", self.auto_mkdir)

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

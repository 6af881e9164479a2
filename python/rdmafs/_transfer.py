"""Carrying out the plan of a copy, a get or a put, and telling a callback how far it has come."""

from __future__ import annotations

import contextlib
import errno
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from fsspec.callbacks import NoOpCallback

from ._export import Addressed, checked, run_each
from ._helper import Message
from ._plan import Step, taken
from ._sides import Remote
from ._staged import Staged, discard_all

# A callback is told of the bytes of a file of this size as they move, and of a smaller one's when it has arrived.
_LARGE = 16 << 20


class Job(NamedTuple):
    """The copy of one file, or the making of one directory."""

    step: Step
    request: Addressed


def _is_listening(callback: Any) -> bool:
    return callback is not None and type(callback) is not NoOpCallback


class FileProgress:
    """Counts a file's bytes for a callback, which sees the whole size only when the file has arrived."""

    def __init__(self, callback: Any, size: int) -> None:
        self._callback, self._size, self._told = callback, size, 0
        callback.set_size(size)

    def reach(self, moved: int) -> None:
        if (more := min(moved, self._size - 1) - self._told) > 0:
            self._callback.relative_update(more)
            self._told += more

    def finish(self) -> None:
        self._callback.relative_update(self._size - self._told)


@contextlib.contextmanager
def _branch(callback: Any, step: Step) -> Iterator[FileProgress]:
    child = callback.branched(step.source.name, step.target.name)
    if child is None:  # Before 2024.2, fsspec has only branch.
        arguments: Message = {}
        callback.branch(step.source.name, step.target.name, arguments)
        child = arguments.get("callback") or NoOpCallback()
    try:
        yield FileProgress(child, step.source.size)
    finally:
        child.close()


def _run_alone(job: Job, progress: FileProgress) -> Message:
    (result,) = run_each([job.request], lambda _, moved: progress.reach(moved))
    if "Errno" not in result:
        progress.finish()
    return result


def _count_files(callback: Any, jobs: Sequence[Job]) -> list[Message]:
    small = [index for index, job in enumerate(jobs) if job.step.source.size < _LARGE]

    def arrived(done: Sequence[int], _: int) -> None:
        for each in done:
            with _branch(callback, jobs[small[each]].step) as progress:
                progress.finish()
            callback.relative_update(1)

    results = dict(zip(small, run_each([jobs[index].request for index in small], arrived)))
    for index, job in enumerate(jobs):
        if index not in results:
            with _branch(callback, job.step) as progress:
                results[index] = _run_alone(job, progress)
            callback.relative_update(int("Errno" not in results[index]))
    return [results[index] for index in range(len(jobs))]


def _count_bytes(callback: Any, jobs: Sequence[Job]) -> list[Message]:
    return [_run_alone(job, FileProgress(callback, job.step.source.size)) for job in jobs]


class Transfer:
    """request makes the operation for a source's name and a target's. As in fsspec, the callback counts files, or the bytes of a single one."""

    def __init__(self, request: Callable[[str, str], Addressed], callback: Any, *, single: bool = False, tolerated: int | None = None) -> None:
        self._request, self._tolerated = request, tolerated
        self._files_callback = callback if _is_listening(callback) and not single else NoOpCallback()
        self._run: Callable[[Sequence[Job]], list[Message]] = lambda jobs: run_each([job.request for job in jobs])
        if _is_listening(callback):
            self._run = functools.partial(_count_bytes if single else _count_files, callback)

    def run(self, rounds: list[list[Step]], staged: dict[str, Staged] | None = None) -> None:
        """A round in which something fails is the last, since the next may replace what it has not copied."""
        self._files_callback.set_size(sum(map(len, rounds)))
        stand_ins = {target: each.name for target, each in (staged or {}).items()}
        for steps in rounds:
            jobs = [Job(step, self._request(step.source.name, stand_ins.get(step.target.name, step.target.name))) for step in steps]
            for job, result in zip(jobs, self._run(jobs)):
                if result.get("Errno") != self._tolerated:
                    checked(result, job.step.source.name, job.step.target.name)

    def stage(self, side: Remote, rounds: list[list[Step]], exclusive: bool) -> list[Staged]:
        """Run, but leave the files for the caller to commit. If anything fails, none is left."""
        steps = [step for steps in rounds for step in steps if not step.source.is_directory]
        for step in steps:
            if exclusive and step.target.exists:
                raise taken(step.target.name)
        staged = {step.target.name: Staged(side.paths.export(step.target.name), step.target.name, exclusive) for step in steps}
        try:
            # A copy takes the mode of what it replaces, and so stays private until its commit gives it the target's.
            side.run_all("open", [staged[step.target.name].name for step in steps if step.target.exists], Flags="w", Private=True)
            self.run(rounds, staged)
        except BaseException:
            discard_all(staged.values())
            raise
        return list(staged.values())


def check_whole(forbidden: Sequence[str]) -> None:
    """As cp(1) does, a copy goes on past a directory that it may not read, and then fails."""
    if forbidden:
        raise OSError(errno.EACCES, "this directory may not be read, so what it holds was not copied", min(forbidden))

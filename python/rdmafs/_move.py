"""mv. Every step is a rename, or between filesystems the helper's copy and removal, so nothing goes that has not arrived."""

from __future__ import annotations

import errno
import itertools
import posixpath
import shutil
from typing import Any, NamedTuple

from fsspec.utils import common_prefix

from ._export import Request, run_checked
from ._plan import (
    Step,
    absent,
    check_depth,
    check_paired,
    check_removable,
    check_spelling,
    in_rounds,
    into,
    is_list,
    joined,
    listed,
    means_directory,
    outermost,
    real_above,
)
from ._sides import Place, RealPath, Remote, depth_below_match


class _NameIsTaken(FileExistsError, shutil.Error):
    """LocalFileSystem raises shutil.Error here."""


class _Round(NamedTuple):
    """What can run in parallel. Directories that are merged or cut off at a depth are made anew, and removed if that empties them."""

    renames: list[Step]
    opened: list[Step]


def _request(op: str, place: Place, real_path: str, **fields: Any) -> Request:
    """It goes by the real path, since the plan may move a link on the way to the name."""
    return place.server, place.server.operation(op, real_path, **fields), place.name


def _target_depth(step: Step) -> int:
    return step.target.real[1].count("/")


class Move:
    def __init__(self, side: Remote, maxdepth: int | None, auto_mkdir: bool) -> None:
        check_depth(maxdepth)
        self._side, self._maxdepth, self._makes_parents = side, maxdepth, auto_mkdir
        self._merges = False
        self._matched: set[str] = set()

    def run(self, sources: Any, targets: Any) -> None:
        steps = self._steps(sources, targets)
        for step in steps:
            if step.source.real == step.target.real and step.source.server.server != step.target.server.server:
                raise step.refusal(errno.EINVAL, "the source and the destination are the same file, by two names of its server")
        staying = {step.source.real for step in steps if step.source.real == step.target.real}
        steps = self._without_nested([step for step in steps if step.source.real != step.target.real])
        for step in steps:
            if step.target.real in staying:
                raise step.refusal(errno.EEXIST, "the destination is one of the sources, and would be overwritten")
        vacated = {step.source.real for step in steps} if self._maxdepth is None else set()
        rounds = []
        for operands in in_rounds((step, step.source.real, step.target.real) for step in steps):
            rounds.append(_Round([], []))
            for step in operands:
                depth = depth_below_match(self._maxdepth) if step.source.name in self._matched else self._maxdepth
                self._add(rounds[-1], step, depth, step.target.exists and step.target.real not in vacated)
        for each in rounds:
            self._carry_out(each)

    def _steps(self, sources: Any, targets: Any) -> list[Step]:
        for path in listed(sources):
            check_removable(path)
        if is_list(targets):
            places = self._named(listed(sources)) if is_list(sources) else self._expanded([sources])
            check_paired(places, targets)
            return self._paired(places, list(targets))
        target = self._side.place(self._side.name(targets))
        check_spelling(targets, target)
        places = self._expanded(listed(sources))
        if not is_list(sources) and not self._matched:
            (source,) = places
            if source.real == target.real:
                return [Step(source, target)]
            if target.is_directory or (means_directory(targets) and not source.is_directory):
                self._makes_parents |= not target.exists
                (step,) = self._resolved(places, [into(target.name, source.name)])
                if step.target.exists and step.target.real not in (source.real, source.followed) and self._maxdepth is None:
                    raise step.refusal(errno.EEXIST, "the directory has that name already: give the whole path to replace it", _NameIsTaken)
                return [step]
            self._makes_parents |= source.is_real_directory  # shutil.move does so.
            return [Step(source, target)]
        self._merges = self._makes_parents = True
        # "runs/*" into "runs/old" leaves out "runs/old" itself.
        places = [place for place in places if place.name not in self._matched or target.followed not in (place.real, place.followed)]
        if is_list(sources):
            return self._resolved(places, [into(target.name, place.name) for place in places])
        # As in fsspec, the matches of "*/log" keep the directories that tell them apart.
        shared = common_prefix([posixpath.dirname(place.name) for place in places]) if places else ""
        return self._resolved(places, [joined(target.name, place.name[len(shared) :]) for place in places])

    def _paired(self, places: list[Place], targets: list[Any]) -> list[Step]:
        self._merges = self._makes_parents = True
        steps = self._resolved(places, [self._side.name(target) for target in targets])
        for step, target in zip(steps, targets):
            if means_directory(target) and not step.source.is_real_directory:
                raise step.refusal(errno.ENOTDIR)
        return steps

    def _named(self, paths: list[Any]) -> list[Place]:
        places = self._side.places([self._side.name(path) for path in paths])
        for path, place in zip(paths, places):
            if not place.exists:
                raise absent(place.name)
            check_spelling(path, place._replace(is_directory=place.is_real_directory))
        return places

    def _expanded(self, paths: list[Any]) -> list[Place]:
        named, matched = [], []
        for path in paths:
            name = self._side.name(path)
            if (root := self._side.pattern_root(name)) is None:
                named.append(path)
            # "d/**" matches d too, but means what d holds.
            elif matches := [match for match in self._side.matches(path, root, self._maxdepth) if match != (root or "/")]:
                matched += matches
            else:
                raise absent(name)
        self._matched = set(matched)
        return self._named(named) + self._named(outermost(matched))

    def _resolved(self, sources: list[Place], targets: list[str]) -> list[Step]:
        return [Step(source, target) for source, target in zip(sources, self._side.places(targets))]

    @staticmethod
    def _without_nested(steps: list[Step]) -> list[Step]:
        """Drop the steps that another implies, and refuse those that would change what another moves or replaces."""
        targets: dict[RealPath, RealPath] = {}
        for step in steps:
            if targets.setdefault(step.source.real, step.target.real) != step.target.real:
                raise step.refusal(errno.EINVAL, "the source has two destinations")

        def is_implied(source: RealPath, target: RealPath) -> bool:
            return any(target == (targets[top][0], targets[top][1] + source[1][len(top[1]) :]) for top in real_above(source) if top in targets)

        steps = [step for step in steps if not is_implied(step.source.real, step.target.real)]
        changed = {place.real for step in steps for place in step}
        for step in steps:
            if step.source.real in real_above(step.target.real):
                raise step.refusal(errno.EINVAL, "a directory cannot be moved into itself")
            if any(parent in changed for place in step for parent in real_above(place.real)):
                raise step.refusal(errno.EINVAL, "one of the move's paths lies within another")
            if step.source.is_link and step.source.followed == step.target.real:
                raise step.refusal(errno.EINVAL, "the source and the destination are the same file, whose place the link would take")
        return steps

    def _add(self, to: _Round, step: Step, depth: int | None, taken: bool) -> None:
        source, target = step
        if taken and source.is_real_directory != target.is_real_directory:
            raise step.refusal(errno.ENOTDIR if source.is_real_directory else errno.EISDIR)
        if not source.is_real_directory or (depth is None and not (taken and self._merges)):
            to.renames.append(step)
            return
        if depth == 0:
            return
        to.opened.append(step)
        names = self._side.fs.ls(source.name, detail=False)
        for child in self._resolved(self._side.places(names), [into(target.name, name) for name in names]):
            if taken and child.target.exists and not child.source.is_real_directory:
                raise child.refusal(errno.EEXIST, "merging the directories would overwrite a file")
            self._add(to, child, depth and depth - 1, taken and child.target.exists)

    def _carry_out(self, each: _Round) -> None:
        for _, level in itertools.groupby(sorted(each.opened, key=_target_depth), key=_target_depth):
            run_checked([_request("mkdir-like", target, target.real[1], **source.server.as_other(source.real[1])) for source, target in level])
        if self._makes_parents:
            directories = {next(real_above(step.target.real)): step.target for step in each.renames if not step.target.exists}
            run_checked([_request("mkdir", place, real[1], Flags="r") for real, place in directories.items()])
        run_checked([_request("move", source, source.real[1], **target.server.as_other(target.real[1])) for source, target in each.renames])
        for source, _ in reversed(each.opened):
            run_checked([_request("rmdir", source, source.real[1])], tolerated=errno.ENOTEMPTY if self._maxdepth else None)

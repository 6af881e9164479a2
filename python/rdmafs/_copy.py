"""copy, get and put. They lay files out as fsspec does, follow links, and refuse what cp(1) refuses."""

from __future__ import annotations

import errno
from collections.abc import Iterator
from typing import Any

from fsspec.utils import common_prefix

from ._plan import (
    Step,
    absent,
    check_depth,
    check_paired,
    check_spelling,
    ends_in_dots,
    in_rounds,
    into,
    is_list,
    joined,
    means_directory,
    outermost,
    real_above,
)
from ._sides import Place, Side, depth_below_match

Pair = tuple[Place, str]


class Copy:
    def __init__(self, origin: Side, destination: Side, recursive: bool, maxdepth: int | None) -> None:
        check_depth(maxdepth)
        self._origin, self._destination, self._recursive, self._maxdepth = origin, destination, recursive, maxdepth

    def plan(self, sources: Any, targets: Any) -> list[list[Step]]:
        """Return the rounds of the copy. A step whose source is a directory only makes one."""
        if is_list(targets):
            return self._ordered(self._paired(sources, targets))
        target = self._destination.place(self._destination.name(targets))
        check_spelling(targets, target)
        if is_list(sources):
            pairs = list(self._into_directory(list(sources), target))
        elif (root := self._origin.pattern_root(self._origin.name(sources))) is not None:
            pairs = self._pattern(sources, root, target)
        else:
            pairs = self._named(sources, target, inside=target.is_directory or means_directory(targets))
        if self._recursive and pairs and not any(source.exists for source, _ in pairs):
            raise absent(pairs[0][0].name)
        steps = self._steps(pairs)
        for step in steps:
            if self._recursive and step.target.is_link and step.target.name != target.name and (step.source.is_link or step.source.is_directory):
                raise step.refusal(errno.EEXIST, "the destination is a symbolic link, and what it leads to would be overwritten")
        return self._ordered(steps)

    def _paired(self, sources: Any, targets: Any) -> list[Step]:
        if is_list(sources):
            places = self._origin.places([self._origin.name(source) for source in sources])
        elif (root := self._origin.pattern_root(name := self._origin.name(sources))) is not None:
            places = self._without_directories(self._contents(self._matches(sources, root), depth_below_match(self._maxdepth)))
        else:
            places = self._without_directories(self._contents([self._origin.place(name)], self._maxdepth))
        check_paired(places, targets)
        steps = self._steps([(place, self._destination.name(target)) for place, target in zip(places, targets)])
        for step, target in zip(steps, targets):
            if means_directory(target) and not step.source.is_directory:
                raise step.refusal(errno.EISDIR if step.target.is_directory else errno.ENOTDIR)
        return steps

    def _named(self, path: Any, target: Place, inside: bool) -> list[Pair]:
        source = self._origin.place(self._origin.name(path))
        check_spelling(path, source)
        top = into(target.name, source.name) if inside and not means_directory(path) else target.name
        return self._laid_out(self._without_directories(self._contents([source], self._maxdepth)), source.name, top)

    def _pattern(self, path: Any, root: str, target: Place) -> list[Pair]:
        places = self._without_directories(self._contents(self._matches(path, root, target), depth_below_match(self._maxdepth)))
        if len(places) <= 1:
            return [(place, into(target.name, place.name)) for place in places]
        return self._laid_out(places, common_prefix([place.name for place in places]), target.name)

    def _into_directory(self, paths: list[Any], target: Place) -> Iterator[Pair]:
        """Each source of a list keeps its name, and a directory what it holds."""
        named = []
        for path in paths:
            if (root := self._origin.pattern_root(self._origin.name(path))) is None:
                named.append(path)
                continue
            for match in self._matches(path, root, target):
                yield from self._laid_out(self._contents([match], depth_below_match(self._maxdepth)), match.name, into(target.name, match.name))
        for path, source in zip(named, self._origin.places([self._origin.name(path) for path in named])):
            check_spelling(path, source)
            top = target.name if ends_in_dots(path) else into(target.name, source.name)
            yield from self._laid_out(self._contents([source], self._maxdepth), source.name, top)

    def _matches(self, path: Any, root: str, target: Place | None = None) -> list[Place]:
        """A pattern that matches the directory that it is copied into leaves that out."""
        places = self._origin.places(list(self._origin.matches(path, root, self._maxdepth)))
        if not places:
            raise absent(self._origin.name(path))
        if target is None or not any(place.is_directory and place.followed == target.followed for place in places):
            return places
        return [place for place in places if target.followed not in (place.followed, *real_above(place.real))]

    def _contents(self, tops: list[Place], depth: int | None) -> list[Place]:
        found = {top.name: top for top in tops}
        below: set[str] = set()
        waiting = [top.name for top in tops if self._recursive and top.is_directory]
        while waiting:
            wave = set(waiting if depth is not None else outermost(waiting))
            below.update(self._origin.trees(list(wave), depth))
            # What lies below another match has been listed with it, unless it is a link.
            waiting = [name for name in waiting if name not in wave and (name not in below or found[name].is_link)]
        found.update((place.name, place) for place in self._origin.places([name for name in below if name not in found]))
        return [found[name] for name in sorted(found)]

    def _without_directories(self, places: list[Place]) -> list[Place]:
        return places if self._recursive and self._maxdepth is None else [place for place in places if not place.is_directory]

    @staticmethod
    def _laid_out(places: list[Place], source_top: str, target_top: str) -> list[Pair]:
        return [(place, joined(target_top, place.name[len(source_top) :])) for place in places]

    def _steps(self, pairs: list[Pair]) -> list[Step]:
        return [Step(source, target) for (source, _), target in zip(pairs, self._destination.places([name for _, name in pairs]))]

    @staticmethod
    def _ordered(steps: list[Step]) -> list[list[Step]]:
        directories, files = [step for step in steps if step.source.is_directory], [step for step in steps if not step.source.is_directory]
        needed_directories = {parent for step in steps for parent in real_above(step.target.followed)} | {step.target.followed for step in directories}
        for step in steps:
            source, target = step
            if source.exists and source.followed == target.followed:
                raise step.same_file()
            if source.is_real_directory and source.real in real_above(target.followed):
                raise step.refusal(errno.EINVAL, "a directory cannot be copied into itself")
            if source.is_directory and target.exists and not target.is_directory:
                raise step.refusal(errno.ENOTDIR)
            if not source.is_directory and (target.is_directory or target.followed in needed_directories):
                raise step.refusal(errno.EISDIR)
        return [directories, *in_rounds((step, step.source.followed, step.target.followed) for step in files)]

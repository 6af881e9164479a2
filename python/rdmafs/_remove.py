"""rm. It follows no link at the end of a path or below it."""

from __future__ import annotations

import itertools
from typing import Any

from ._plan import (
    absent,
    check_depth,
    check_removable,
    check_spelling,
    means_directory,
    outermost,
)
from ._sides import Remote, depth_below_match


class _NeedsRecursive(IsADirectoryError, ValueError):
    """LocalFileSystem raises ValueError here, and zarr expects IsADirectoryError."""


def remove(side: Remote, paths: list[Any], recursive: bool, maxdepth: int | None) -> None:
    check_depth(maxdepth)
    depths: dict[str, int | None] = {}
    for path in paths:
        check_removable(path)
        name = side.name(path)
        if (root := side.pattern_root(name)) is None:
            if means_directory(path):
                check_spelling(path, side.place(name))
            depths[name] = maxdepth
        elif matches := side.matches(path, root, maxdepth):
            depths = {**dict.fromkeys(matches, depth_below_match(maxdepth)), **depths}
        else:
            raise absent(name)
    if recursive and maxdepth is not None:
        _remove_to_depth(side, depths)
    elif recursive:
        side.run_all("remove", outermost(depths), Flags="r")
    else:
        try:
            side.run_all("remove", list(depths))
        except IsADirectoryError as error:
            raise _NeedsRecursive(error.errno, "it is a directory: set recursive=True", error.filename) from None


def _remove_to_depth(side: Remote, depths: dict[str, int | None]) -> None:
    """A directory that holds something deeper stays, and is the error."""
    names = set(depths)
    for top in side.places(list(depths)):
        if top.is_real_directory:
            names.update(side.trees([top.name], depths[top.name]))
    places = side.places(sorted(names))
    side.run_all("remove", [place.name for place in places if not place.is_real_directory])
    directories = sorted(((place.name.count("/"), place.name) for place in places if place.is_real_directory), reverse=True)
    for _, level in itertools.groupby(directories, key=lambda each: each[0]):
        side.run_all("rmdir", [name for _, name in level])

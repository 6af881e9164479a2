"""What mv, copy and rm make of lists, patterns and depths. What they refuse, they refuse before any change."""

from __future__ import annotations

import errno
from collections.abc import Callable
from pathlib import Path

import pytest
from trees import Remote, Tree, contents, make

import rdmafs

Call = Callable[[rdmafs.NFSFileSystem], object]

TREE = {
    "a": "a", "b": "b", "a1": "a1", "a[1]": "a[1]", "runs/x": "x", "runs/old/x0": "x0", "runs/r/y": "y", "other/x": "other x", "other/r/z": "z",
    "latest": "-> runs", "other/a": "-> ../a",
}  # fmt: skip

# Each case has the names that go, and those that come or change.
DONE: dict[str, tuple[Call, list[str], Tree]] = {
    "a pattern that matches its destination": (
        lambda fs: fs.mv("runs/*", "runs/old/", recursive=True), ["runs/x", "runs/r/y"], {"runs/old/x": "x", "runs/old/r/y": "y"},
    ),
    "one directory that matches": (lambda fs: fs.mv("runs/r*", "new"), ["runs/r/y"], {"new/r/y": "y"}),
    "matches in several directories": (lambda fs: fs.mv("*/x", "new"), ["runs/x", "other/x"], {"new/runs/x": "x", "new/other/x": "other x"}),
    "a depth": (lambda fs: fs.mv("runs", "new", recursive=True, maxdepth=1), ["runs/x"], {"new/x": "x"}),
    "a pattern with a depth": (lambda fs: fs.rm("runs/*/x*", maxdepth=1), ["runs/old/x0"], {}),
    "a chain": (lambda fs: fs.mv(["a", "b"], ["b", "c"]), ["a"], {"b": "a", "c": "b"}),
    "a link, and a file through it": (lambda fs: fs.mv(["latest", "latest/x"], "new"), ["latest", "runs/x"], {"new/latest": "-> runs", "new/x": "x"}),
    "directories that merge": (lambda fs: fs.mv(["runs/r"], "other"), ["runs/r/y"], {"other/r/y": "y"}),
    "a file into a new directory": (lambda fs: fs.mv("b", "new/"), ["b"], {"new/b": "b"}),
    "a chain of copies": (lambda fs: fs.copy(["a", "b"], ["b", "c"]), [], {"b": "a", "c": "b"}),
    "a list of trees": (lambda fs: fs.copy(["runs/r", "runs/old"], "other", recursive=True), [], {"other/r/y": "y", "other/old/x0": "x0"}),
    "copies into one of the matches": (lambda fs: fs.copy("runs/*", "runs/old/", recursive=True), [], {"runs/old/x": "x", "runs/old/r/y": "y"}),
    "rm of a name with a depth": (lambda fs: fs.rm("a[1]", maxdepth=1), ["a[1]"], {}),
    "rm of a link with a depth": (lambda fs: fs.rm("latest", recursive=True, maxdepth=9), ["latest"], {}),
    "rm of the directories that match": (lambda fs: fs.rm("runs/*/", recursive=True), ["runs/old/x0", "runs/r/y"], {}),
}  # fmt: skip

REFUSED: dict[str, tuple[Call, int]] = {
    "two sources with one name": (lambda fs: fs.mv(["b", "runs/x", "other/x"], "new/"), errno.EEXIST),
    "one of which is there already": (lambda fs: fs.mv(["runs/x", "other/x"], "runs"), errno.EEXIST),
    "one destination by two ways": (lambda fs: fs.mv(["a", "b"], ["runs/new", "latest/new"]), errno.EEXIST),
    "a swap": (lambda fs: fs.mv(["a", "b"], ["b", "a"]), errno.EINVAL),
    "into itself": (lambda fs: fs.mv(["a", "runs"], "latest/old"), errno.EINVAL),
    "a link onto its target": (lambda fs: fs.mv("other/a", "/"), errno.EINVAL),
    "an absent source": (lambda fs: fs.mv(["a", "absent"], "runs"), errno.ENOENT),
    "several onto a file": (lambda fs: fs.mv("a?", "b"), errno.ENOTDIR),
    "a merge that would overwrite": (lambda fs: fs.mv(["runs"], ["other"]), errno.EEXIST),
    "two copies with one name": (lambda fs: fs.copy(["b", "runs/x", "other/x"], "new/"), errno.EEXIST),
    "a swap of copies": (lambda fs: fs.copy(["a", "b"], ["b", "other/a"]), errno.EINVAL),
    "a copy into itself": (lambda fs: fs.copy("runs", "latest/old", recursive=True), errno.EINVAL),
    "a tree with a link to its destination": (lambda fs: fs.copy("other/", "/", recursive=True), errno.EINVAL),
    "rm of a parent by dots": (lambda fs: fs.rm("runs/r/..", recursive=True), errno.EINVAL),
    "rm of an empty path": (lambda fs: fs.rm("", recursive=True), errno.EINVAL),
    "rm of a file as a directory": (lambda fs: fs.rm("a/", recursive=True), errno.ENOTDIR),
}


@pytest.mark.parametrize("case", DONE)
def test_done(fs: rdmafs.NFSFileSystem, remote: Remote, case: str) -> None:
    call, gone, new = DONE[case]
    remote.make(TREE)
    call(fs)
    assert remote.contents() == {name: value for name, value in TREE.items() if name not in gone} | new


def test_refused(fs: rdmafs.NFSFileSystem, remote: Remote) -> None:
    remote.make(TREE)
    for case, (call, number) in REFUSED.items():
        with pytest.raises(OSError) as raised:
            call(fs)
        assert raised.value.errno == number, case
    assert remote.contents() == TREE
    assert not fs.exists("new")


def test_get_and_put_refuse_two_sources_with_one_name(fs: rdmafs.NFSFileSystem, remote: Remote, tmp_path: Path) -> None:
    remote.make(TREE)
    make(tmp_path, TREE)
    with pytest.raises(FileExistsError):
        fs.get(["runs/x", "other/x"], tmp_path)
    with pytest.raises(FileExistsError):
        fs.put([tmp_path / "runs/x", tmp_path / "other/x"], "/")
    assert remote.contents() == contents(tmp_path) == TREE

"""Trees of files and links, written as dictionaries, and servers of a test's own.

A value is a file's text, or "-> target" for a symbolic link. A name that ends in a slash is an empty directory.
"""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pytest

Tree = dict[str, str]

LINK = "-> "


def make(top: Path, tree: Tree) -> None:
    top.mkdir(parents=True, exist_ok=True)
    for name, value in tree.items():
        path = top / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if name.endswith("/"):
            path.mkdir(exist_ok=True)
        elif value.startswith(LINK):
            path.symlink_to(value.removeprefix(LINK))
        else:
            path.write_text(value)


def contents(top: Path) -> Tree:
    """Return the files and links."""
    paths = [Path(parent, name) for parent, directories, files in os.walk(top) for name in directories + files]
    return {
        str(path.relative_to(top)): LINK + os.readlink(path) if path.is_symlink() else path.read_text()
        for path in paths
        if path.is_symlink() or path.is_file()
    }


class Remote(NamedTuple):
    """The test's directory on the export, reached by `rdmafs cp` and so not through the package."""

    source: str
    temporary: pytest.TempPathFactory

    def make(self, tree: Tree) -> None:
        local = self.temporary.mktemp("up")
        make(local, tree)
        self.copy(f"{local}/.", self.source, os.environ["TEST_OPTIONS"])

    def contents(self) -> Tree:
        local = self.temporary.mktemp("down")
        self.copy(self.source + "/.", str(local), os.environ["TEST_OPTIONS"])
        return contents(local)

    @staticmethod
    def copy(source: str, target: str, options: str) -> None:
        subprocess.run(["rdmafs", "cp", "-r", "-o", options, source, target], check=True)


class Server(NamedTuple):
    directory: Path
    port: int
    options: str

    @property
    def url(self) -> str:
        return f"nfs://127.0.0.1:{self.port}"


# The helper outlives a test. It would take a new server on an old one's port for the same, and find its handles stale.
_used_ports: set[int] = set()


@contextlib.contextmanager
def serve(directory: Path) -> Iterator[Server]:
    directory.mkdir()
    while True:
        with subprocess.Popen(["rdmafs", "serve", directory, "--port", "0", "--rdma-port", "0"], stdout=subprocess.PIPE, text=True) as process:
            try:
                assert process.stdout
                said = re.search(r"-o (\S*\bport=(\d+)\S*)", process.stdout.readline())
                assert said
                if (port := int(said[2])) not in _used_ports:
                    _used_ports.add(port)
                    yield Server(directory, port, said[1])
                    return
            finally:
                process.kill()

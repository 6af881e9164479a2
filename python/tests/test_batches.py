"""Callbacks, transactions, and calls that are awaited together."""

from __future__ import annotations

import asyncio
import os
from pathlib import Path
from typing import Any

import fsspec
import pytest
from trees import Server, contents, make

import rdmafs
from rdmafs import _helper, _transfer


@pytest.fixture
def batches(monkeypatch: pytest.MonkeyPatch) -> list[list[str]]:
    """The operations of each batch that is sent."""
    sent, send = [], _helper.Connection.send

    def note(through: _helper.Connection, batch: _helper.Message) -> None:
        sent.append([each["Op"] for each in batch["Operations"]])
        send(through, batch)

    monkeypatch.setattr(_helper.Connection, "send", note)
    return sent


class Witness(fsspec.Callback):  # type: ignore[misc]
    """It fails if it is told of more than has arrived."""

    def __init__(self, target: Path, of_bytes: bool = False) -> None:
        super().__init__()
        self.target, self.of_bytes = target, of_bytes
        self.values: list[int] = []
        self.branches: list[Witness] = []

    def call(self, *args: Any, **kwargs: Any) -> None:
        self.values.append(self.value)
        if self.of_bytes:
            assert not self.value or self.value < self.size or self.target.stat().st_size == self.size
        else:
            assert self.value <= len(list(self.target.glob("[!.]*")))

    def branch(self, path_1: str, path_2: str, kwargs: dict[str, Any]) -> None:
        kwargs["callback"] = Witness(self.target / os.path.basename(path_2), of_bytes=True)
        self.branches.append(kwargs["callback"])


@pytest.mark.parametrize("method", ["get", "put", "copy"])
def test_a_callback_follows_what_has_arrived(servers: tuple[Server, Server], monkeypatch: pytest.MonkeyPatch, method: str) -> None:
    monkeypatch.setattr(_transfer, "_LARGE", 100)
    top, fs = servers[0].directory, rdmafs.NFSFileSystem(servers[0].url)
    make(top, {"from/a": "", "from/b": "bb", "from/c": "c" * 1000, "to/": ""})
    source, target = f"{top if method == 'put' else ''}/from", f"{top if method == 'get' else ''}/to"
    getattr(fs, method)(source + "/*", target, callback=(files := Witness(top / "to")))
    assert (files.size, files.values) == (3, [0, 1, 2, 3])
    assert sorted((each.size, each.value) for each in files.branches) == [(0, 0), (2, 2), (1000, 1000)]
    getattr(fs, method.replace("copy", "cp") + "_file")(source + "/c", target + "/one", callback=(one := Witness(top / "to/one", of_bytes=True)))
    assert (one.size, one.value) == (1000, 1000)


def test_more_files_take_no_more_batches(servers: tuple[Server, Server], tmp_path: Path, batches: list[list[str]]) -> None:
    fs, counts = rdmafs.NFSFileSystem(servers[0].url), []
    for files in 2, 30:
        make(servers[0].directory, {f"{files}/{number}/f": "x" for number in range(files)})
        batches.clear()
        for pattern in f"{files}/*", f"{files}/*/f":
            fs.get(pattern, f"{tmp_path}/got{files}/", recursive=True)
            fs.copy(pattern, f"copied{files}/", recursive=True)
            fs.expand_path(pattern, recursive=True)
        assert fs.du(str(files)) == sum(fs.sizes(fs.find(str(files)))) == files
        counts.append(len(batches))
    assert counts[0] == counts[1]


def test_put_joins_a_transaction(servers: tuple[Server, Server], tmp_path: Path) -> None:
    top, fs = servers[0].directory, rdmafs.NFSFileSystem(servers[0].url)
    make(tmp_path / "up", {"secret": "new", "d/fresh": "fresh"})
    make(top, {"secret": "old"})
    (top / "secret").chmod(0o640)
    with pytest.raises(KeyError), fs.transaction:
        fs.put(f"{tmp_path}/up/", "/", recursive=True)
        raise KeyError
    assert contents(top) == {"secret": "old"}
    with fs.transaction:
        fs.put(f"{tmp_path}/up/", "/", recursive=True)
        fs.put_file(f"file://{tmp_path}/up/secret", "single")
        with pytest.raises(FileNotFoundError):
            fs.put_file(tmp_path / "absent", "secret")
        assert fs.cat(fs.find("/")) == {"/secret": b"old"}
        assert sorted(each.stat().st_mode & 0o077 == 0 for each in top.glob(".rdmafs-*")) == [False, True]
    assert contents(top) == {"secret": "new", "d/fresh": "fresh", "single": "new"}
    assert (top / "secret").stat().st_mode & 0o777 == 0o640


def test_an_exclusive_creation_replaces_nothing(fs: rdmafs.NFSFileSystem, source: str, tmp_path: Path) -> None:
    (tmp_path / "f").write_text("put")
    fs.put_file(tmp_path / "f", "f", mode="create")
    with pytest.raises(FileExistsError):
        fs.put(tmp_path / "f", "f", mode="create")
    with pytest.raises(FileExistsError), fs.transaction:
        fs.pipe("raced", b"late", mode="create")
        rdmafs.NFSFileSystem(source, os.environ["TEST_OPTIONS"]).pipe("raced", b"first")
    assert fs.cat(fs.find("/")) == {"/f": b"put", "/raced": b"first"}


def test_calls_that_are_awaited_together_are_one_batch(source: str, batches: list[list[str]]) -> None:
    fs, names = rdmafs.NFSFileSystem(source, os.environ["TEST_OPTIONS"], asynchronous=True), [f"d/{number}" for number in range(40)]

    async def work() -> None:
        await asyncio.gather(*(fs._pipe_file(name, name.encode()) for name in names))
        absent, *data = await asyncio.gather(*(fs._cat_file(name, 2) for name in ["absent", *names]), return_exceptions=True)
        assert isinstance(absent, FileNotFoundError) and data == [name.encode()[2:] for name in names]
        assert list(await asyncio.gather(fs._exists("d"), fs._exists("absent"))) == [True, False]
        assert [len(batch) for batch in batches] == [40, 41, 2]
        assert [len(files) async for _, _, files in fs._walk("/")] == [0, 40]
        await fs._rm("d", recursive=True)

    batches.clear()
    asyncio.run(work())
    assert fs.async_impl and fs.ls("/") == []


def test_awaited_reads_of_large_files_are_whole(fs: rdmafs.NFSFileSystem) -> None:
    files = {"small": b"data", "large": os.urandom(5 << 20)}
    fs.pipe(files)

    async def work() -> list[bytes]:
        return list(await asyncio.gather(*map(fs._cat_file, files)))

    assert asyncio.run(work()) == list(files.values())

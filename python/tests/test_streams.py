"""Files that are larger than their buffers: what is read ahead and written behind."""

from __future__ import annotations

import io
import os
import random
from pathlib import Path
from typing import IO, Any

import fsspec
import pytest
from trees import Server

import rdmafs
from rdmafs import _helper, _stream


@pytest.fixture
def small_pieces(monkeypatch: pytest.MonkeyPatch) -> None:
    """A file of a few pages then takes all the ways that one of gigabytes does."""
    for name, value in {"READ_PIECE": 3000, "WRITE_PIECE": 5000, "_SHORTEST_RUN": 1000, "_MAX_EXTENTS": 3}.items():
        monkeypatch.setattr(_stream, name, value)


def act(file: IO[bytes], seed: int) -> list[Any]:
    chance, results = random.Random(seed), []
    for _ in range(60):
        size, offset = chance.choice([0, 1, 700, 4000, 30_000]), chance.randrange(60_000)
        calls: list[tuple[Any, ...]] = [
            ("write", chance.randbytes(size)), ("seek", offset), ("read", size), ("read", 700), ("read",), ("readline",), ("seek", 0, io.SEEK_END), ("truncate", offset),
        ]  # fmt: skip
        for method, *arguments in chance.choices(calls, [8, 8, 4, 4, 1, 1, 1, 1]) * chance.choice([1, 1, 4]):
            results.append(getattr(file, method)(*arguments))
    return results


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.usefixtures("small_pieces")
def test_random_reads_and_writes(fs: rdmafs.NFSFileSystem, tmp_path: Path, seed: int) -> None:
    with fs.open("f", "w+b", block_size=512) as ours, open(tmp_path / "f", "w+b") as theirs:
        assert act(ours, seed) == act(theirs, seed)
    assert fs.cat("f") == (tmp_path / "f").read_bytes()
    assert not _helper._process.lent


@pytest.mark.usefixtures("small_pieces")
def test_many_open_files_hold_few_connections(fs: rdmafs.NFSFileSystem, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(_helper, "_SPARE_CONNECTIONS", 4)
    data = random.Random(1).randbytes(20_000)
    for mode in "wb", "rb":
        files = [fs.open(str(number), mode, block_size=512) for number in range(8)]
        for start in range(0, len(data), 4000):
            for file in files:
                assert file.write(data[start : start + 4000]) if mode == "wb" else file.read(4000) == data[start : start + 4000]
                assert len(_helper._process.lent) <= 4
        for file in files:
            file.close()


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_a_child_leaves_what_is_on_its_way_to_its_parent(fs: rdmafs.NFSFileSystem) -> None:
    data = random.Random(2).randbytes(40_000)
    fs.pipe("old", data)
    with fs.open("old", block_size=512) as reader, fs.open("new", "wb", block_size=512) as writer:
        assert reader.read(8192) + reader.read(1024) == data[:9216]
        writer.write(data)
        if (child := os.fork()) == 0:
            try:
                writer.close()
                os._exit(reader.read() != data[9216:])
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0
        assert reader.read() == data[9216:]
    assert fs.cat("new") == data


@pytest.mark.parametrize("change", ["write", "truncate", "pipe", "touch", "open"])
@pytest.mark.usefixtures("small_pieces")
def test_reading_ahead_hides_no_change_by_this_process(fs: rdmafs.NFSFileSystem, change: str) -> None:
    fs.pipe("f", b"a" * 40_000)
    with fs.open("f", block_size=512) as reader, fs.open("f", "r+b") as writer:
        for _ in range(32):
            reader.read(512)
        assert _helper._process.lent
        for connection in _helper._process.lent:
            if not connection._usable:  # Its read is still on its way.
                connection.wait()
        changes: dict[str, Any] = {
            "write": lambda: writer.write(b"b" * 40_000), "truncate": lambda: writer.truncate(17_000), "pipe": lambda: fs.pipe("f", b"b" * 40_000),
            "touch": lambda: fs.touch("f"), "open": lambda: fs.open("f", "wb").close(),
        }  # fmt: skip
        changes[change]()
        writer.flush()
        assert reader.read() == fs.cat("f")[32 * 512 :]


@pytest.mark.parametrize("block_size", [2, 512])
def test_an_interrupted_append_arrives_once(fs: rdmafs.NFSFileSystem, monkeypatch: pytest.MonkeyPatch, block_size: int) -> None:
    """The larger buffer keeps the data, and writes it again with what follows."""

    def interrupted(connection: _helper.Connection) -> None:
        connection.wait()
        raise KeyboardInterrupt

    with fs.open("log", "ab", block_size=block_size) as file:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(_helper.Connection, "receive", interrupted)
            file.write(b"first ")
            file.flush()
        file.write(b"second")
    assert fs.cat("log") == b"first second"
    assert not _helper._process.lent


def test_an_append_of_more_than_the_shared_memory(fs: rdmafs.NFSFileSystem, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(_stream, "MEMORY", 3000)
    data = random.Random(5).randbytes(10_000)
    with fs.open("log", "ab", block_size=512) as file:
        assert (file.write(data), file.tell()) == (len(data), len(data))
    assert fs.cat("log") == data


def test_a_loss_is_never_passed_over(servers: tuple[Server, Server]) -> None:
    top, fs = servers[0].directory, rdmafs.NFSFileSystem(servers[0].url)
    (top / "kept").write_text("old")
    with pytest.raises(OSError, match="stale"), fs.transaction:
        file = fs.open("kept", "wb")
        file.write(b"new" * 200_000)
        (staged,) = top.glob(".rdmafs-*")
        staged.unlink()
        for call in file.flush, file.flush, file.close:
            with pytest.raises(OSError, match="stale"):
                call()
    assert (top / "kept").read_text() == "old"
    assert not _helper._process.lent


def test_a_failure_in_a_batch_cuts_no_other_file_short(fs: rdmafs.NFSFileSystem) -> None:
    fs.mkdir("d")
    with pytest.raises(IsADirectoryError):
        fs.pipe({"d": b"", "large": bytes(_stream.WRITE_PIECE + 1)})
    assert fs.size("large") == _stream.WRITE_PIECE + 1


@pytest.mark.parametrize("cache", ["blockcache", "filecache", "simplecache"])
def test_fsspecs_caches_spare_a_second_read(servers: tuple[Server, Server], tmp_path: Path, cache: str) -> None:
    data, url = random.Random(3).randbytes(100_000), servers[0].url + "/f"
    (servers[0].directory / "f").write_bytes(data)
    fs = fsspec.core.url_to_fs(f"{cache}::{url}", **{cache: {"cache_storage": str(tmp_path / "cache")}})[0]
    for _ in range(2):
        with fs.open(url, block_size=4096) as file:
            file.seek(50_000)
            assert file.read(10) == data[50_000:50_010]
        (servers[0].directory / "f").write_bytes(bytes(len(data)))


@pytest.mark.parametrize("cache_type", sorted({"none", "readahead", "bytes", "all", "first", "mmap", "background"} & set(fsspec.caching.caches)))
def test_a_cache_type(fs: rdmafs.NFSFileSystem, cache_type: str) -> None:
    data = random.Random(4).randbytes(20_000)
    fs.pipe("f", data)
    with fs.open("f", block_size=4096, cache_type=cache_type) as file:
        assert b"".join(iter(lambda: file.read(3000), b"")) == data

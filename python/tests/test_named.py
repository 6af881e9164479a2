"""Named exports, and what a user can see of a connection."""

from __future__ import annotations

import pickle
from collections.abc import Iterator
from pathlib import Path

import fsspec
import pytest
from trees import Server, contents, make

import rdmafs


@pytest.fixture
def named(servers: tuple[Server, Server], tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[tuple[Path, Path]]:
    """The directories of the exports "data" and "out", which are on two servers."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    for name, server in zip(("data", "out"), servers):
        make(server.directory, {"top/d/f": name, "outside": "outside", "top/up": "-> ../other", "other/": ""})
        make(tmp_path / "config/rdmafs", {f"{name}.conf": f"SOURCE=127.0.0.1:/top\nOPTIONS={server.options}\n"})
    yield servers[0].directory / "top", servers[1].directory / "top"
    for kind in rdmafs.NFSFileSystem, rdmafs.NamedFileSystem:
        kind.clear_instance_cache()


@pytest.mark.usefixtures("named")
def test_every_spelling_reaches_the_file() -> None:
    by_url, path = fsspec.core.url_to_fs("rdmafs://data/d/f")
    for fs, spelling, name in [
        (by_url, path, "data/d/f"), (by_url, "/d/f", "/d/f"), (by_url, "data:d/f", "data/d/f"), (by_url, "rdmafs://data/../d/./f", "data/d/f"),
        (fsspec.filesystem("nfs"), "rdmafs://data/d/f", "rdmafs://data/d/f"), (rdmafs.NFSFileSystem("data:"), "d/f", "/d/f"),
        (rdmafs.NFSFileSystem("data:d"), "rdmafs://data/d/f", "/f"), (rdmafs.NFSFileSystem("rdmafs://data/d"), "f", "/f"),
        (rdmafs.NFSFileSystem("out:"), "rdmafs://data/d/f", "rdmafs://data/d/f"),
    ]:  # fmt: skip
        again = pickle.loads(pickle.dumps(fs))
        assert (again.cat(spelling), again.info(spelling)["name"], again.unstrip_protocol(spelling)) == (b"data", name, "rdmafs://data/d/f")
    assert (by_url.glob("rdmafs://data/*/f"), by_url.cat("data/up/../outside")) == (["data/d/f"], b"outside")


def test_each_name_has_its_own_options(named: tuple[Path, Path], servers: tuple[Server, Server]) -> None:
    fs = fsspec.filesystem("rdmafs")
    fs.mv("data/d/f", "out/moved")
    fs.symlink("out/moved", "out/d/link")
    rdmafs.NFSFileSystem("127.0.0.1:/", servers[0].options).copy("outside", "rdmafs://out/copied")
    assert contents(named[1]) == {"d/f": "out", "moved": "data", "copied": "outside", "d/link": "-> ../moved", "up": "-> ../other"}
    with pytest.raises(OSError, match="read-only"):
        fsspec.filesystem("rdmafs", options="ro").rm("out/moved")


@pytest.mark.usefixtures("named")
def test_a_mistyped_name_is_no_absent_file() -> None:
    with pytest.raises(ValueError, match='did you mean "data:"'):
        fsspec.filesystem("rdmafs").exists("rdmafs://date/f")


def test_stats(servers: tuple[Server, Server]) -> None:
    for options, transport in (servers[0].options + ",proto=tcp", "tcp"), (servers[0].options, "rdma (iwarp"):
        fs = rdmafs.NFSFileSystem("127.0.0.1:/", options)
        before = fs.stats()
        fs.pipe("f", bytes(5000))
        assert before["transport"].startswith(transport) and before["version"] == "3"
        assert fs.stats("f")["rpc"]["operations"]["WRITE"]["bytes_sent"] > 5000 and fs.stats()["rpc"]["calls"] > before["rpc"]["calls"]

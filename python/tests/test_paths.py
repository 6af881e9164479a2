"""Every method reaches the file that its path names, on the server that it names."""

import concurrent.futures
import pickle
import shutil
from pathlib import Path

import fsspec
import pytest
from trees import Remote, Server, contents, make

import rdmafs

STARS_MATCH_THEIR_DIRECTORY = fsspec.__version__ >= "2024"


@pytest.mark.parametrize(("url", "path", "parent"), [
    ("nfs://host/a/b/", "host/a/b", "host/a"), ("nfs://host:7//a/./b", "host:7/a/b", "host:7/a"), ("nfs://[0:0:0:0:0:0:0:1]:7/a", "[0:0:0:0:0:0:0:1]:7/a", "[0:0:0:0:0:0:0:1]:7"),
    ("nfs://host", "host", "host"),
])  # fmt: skip
def test_a_path_keeps_the_server_of_its_url(url: str, path: str, parent: str) -> None:
    fs, stripped = fsspec.core.url_to_fs(url)
    assert (stripped, fs._strip_protocol(stripped), fs._parent(stripped), fs.unstrip_protocol(stripped)) == (path, path, parent, "nfs://" + path)
    assert fs._remote.pattern_root(stripped) is None


@pytest.mark.parametrize(("source", "options", "path", "name"), [
    ("host:/top", "", "a", "/a"), ("host:/top", "", "/../a", "/a"), ("host:/top", "", "nfs://HOST:2049/top/a", "/a"),
    ("host:/top", "port=7", "nfs://host:7/top/a", "/a"), ("host:/top", "port=7", "nfs://host/top", "/"),
    ("host:/top", "", "nfs://host/topmost", "nfs://host/topmost"), ("host:/top", "", "nfs://host:7/top/a", "nfs://host:7/top/a"),
    ("nfs://host:7/top", "", "nfs://host/top/a", "nfs://host/top/a"), ("host:/top", "", "nfs://other/top/a", "nfs://other/top/a"),
])  # fmt: skip
def test_a_source_keeps_the_meaning_of_its_paths(source: str, options: str, path: str, name: str) -> None:
    assert rdmafs.NFSFileSystem(source, options)._strip_protocol(path) == name


@pytest.mark.parametrize(("url", "options"), [
    ("nfs://host/f", "ro,port=7,mountport=8,addr=A"), ("nfs://host:9/f", "ro,addr=A"), ("nfs://other/f", "ro,port=7,mountport=8"), ("nfs://other:9/f", "ro"),
])  # fmt: skip
def test_options_do_not_send_a_url_to_another_server(url: str, options: str) -> None:
    assert rdmafs.NFSFileSystem("host:/top", "ro,port=7,mountport=8,addr=A").paths.export(url).options == options


@pytest.mark.parametrize("made_from", ["a URL", "a source", "a source and its ports", "nothing"])
def test_a_url_goes_to_its_own_server(servers: tuple[Server, Server], tmp_path: Path, made_from: str) -> None:
    first, second = servers
    make(first.directory, {"f": "first", "gone": "kept", "d/x": "kept too"})
    make(second.directory, {"f": "second", "gone": "", "d/x": "x", "d/link": "-> x"})
    fs = pickle.loads(pickle.dumps({
        "a URL": fsspec.core.url_to_fs(first.url + "/f")[0], "a source": rdmafs.NFSFileSystem(first.url),
        "a source and its ports": rdmafs.NFSFileSystem("127.0.0.1:/", first.options), "nothing": fsspec.filesystem("nfs"),
    }[made_from]))  # fmt: skip
    assert fs.cat_ranges([second.url + "/f", first.url + "/f", second.url + "/f"], 0, 3) == [b"sec", b"fir", b"sec"]
    assert [fs.cat(name) for name in fs.glob(second.url + "/f*")] == [b"second"]
    assert [fs.unstrip_protocol(name) for name in fs.find(second.url + "/d")] == [second.url + "/d/link", second.url + "/d/x"]
    assert pickle.loads(pickle.dumps(fs.open(second.url + "/f"))).read() == b"second"
    fs.rm(second.url + "/gone")
    fs.pipe({first.url + "/piped": b"1", second.url + "/piped": b"2"})
    with fs.transaction, fs.open(second.url + "/staged", "wb") as file:
        file.write(b"3")
    fs.copy(first.url + "/f", second.url + "/copied")
    fs.mv(second.url + "/d", first.url + "/moved")
    fs.get([first.url + "/piped", second.url + "/f"], tmp_path / "got")
    fs.put(tmp_path / "got/f", second.url + "/put")
    assert contents(first.directory) == {"f": "first", "gone": "kept", "d/x": "kept too", "piped": "1", "moved/x": "x", "moved/link": "-> x"}
    assert contents(second.directory) == {"f": "second", "piped": "2", "staged": "3", "copied": "first", "put": "second"}


def test_a_leading_slash_means_the_server_of_the_filesystems_url(servers: tuple[Server, Server]) -> None:
    make(servers[0].directory, {"d/f": "data"})
    fs, _ = fsspec.core.url_to_fs(servers[0].url + "/d")
    assert (fs.cat("/d/*"), fs.unstrip_protocol("/d")) == ({"/d/f": b"data"}, servers[0].url + "/d")


@pytest.mark.parametrize(("source", "target"), [("f", "f"), ("d", "d/sub"), ("link", "f")])
def test_mv_between_two_names_of_one_server_loses_nothing(servers: tuple[Server, Server], source: str, target: str) -> None:
    server, tree = servers[0], {"f": "1", "d/x": "2", "link": "-> f"}
    make(server.directory, tree)
    with pytest.raises(OSError, match="same file|into itself"):
        fsspec.filesystem("nfs").mv(f"{server.url}/{source}", f"nfs://localhost:{server.port}/{target}")
    assert contents(server.directory) == tree


def test_a_plan_sees_through_two_names_of_one_server(servers: tuple[Server, Server]) -> None:
    server, tree = servers[0], {"a": "a", "b": "b", "runs/x": "x", "runs/old/y": "y", "empty/e/": ""}
    make(server.directory, tree)
    fs, alias = rdmafs.NFSFileSystem(server.url), f"nfs://localhost:{server.port}"
    for call in fs.mv, fs.copy:
        for sources, targets in (["a", "b"], [alias + "/b", alias + "/a"]), (["a", "b"], [alias + "/new/c", "new/c"]), (["empty"], [alias + "/empty"]):
            with pytest.raises(OSError, match="overwritten|same file"):
                call(sources, targets)
    fs.mv(["a", "b"], [alias + "/b", alias + "/c"])
    fs.mv("runs/*", alias + "/runs/old/")
    assert contents(server.directory) == {"b": "a", "c": "b", "runs/old/x": "x", "runs/old/y": "y"}
    assert (server.directory / "empty/e").is_dir()


def test_appends_by_two_names_of_one_server_all_arrive(servers: tuple[Server, Server]) -> None:
    fs, urls = fsspec.filesystem("nfs"), [f"nfs://{host}:{servers[0].port}/log" for host in ("127.0.0.1", "localhost")]

    def append(url: str) -> None:
        with fs.open(url, "ab") as file:
            file.write(b"x")

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(append, urls * 50))
    assert contents(servers[0].directory) == {"log": "x" * 100}


@pytest.mark.parametrize(("path", "copied"), [("../", "new/x"), ("./", "new/y"), ("../s/../", "new/x"), ("../**", "new/up/x" if STARS_MATCH_THEIR_DIRECTORY else "new/x")])
def test_dots_in_a_list_stay_within_the_destination(fs: rdmafs.NFSFileSystem, remote: Remote, tmp_path: Path, monkeypatch: pytest.MonkeyPatch, path: str, copied: str) -> None:
    remote.make({"x": "precious"})
    make(tmp_path / "up", {"x": "local", "s/y": "local"})
    monkeypatch.chdir(tmp_path / "up/s")
    fs.put([path], "new", recursive=True)
    found = remote.contents()
    assert found[copied] == "local"
    assert {name: text for name, text in found.items() if not name.startswith("new/")} == {"x": "precious"}


def test_a_name_that_exists_is_no_pattern(fs: rdmafs.NFSFileSystem, remote: Remote, tmp_path: Path) -> None:
    tree = {"r[1]": "named", "r1": "other", "d[1]/a": "within named", "d1/a": "within other", "d1/b": "b"}
    remote.make(tree)
    assert (fs.cat("r[1]"), fs.cat(["r[1]"]), fs.get_mapper("/")["r[1]"]) == (b"named", {"/r[1]": b"named"}, b"named")
    assert (fs.glob("r[1]"), fs.glob("d[1]/*"), fs.glob("d[1]/b"), fs.glob("r[0-9]")) == (["/r[1]"], ["/d[1]/a"], [], ["/r1"])
    assert fs.expand_path("d[1]", recursive=True) == ["/d[1]", "/d[1]/a"]
    for source, target in ("r[1]", "file"), ("d[1]", "tree"), ("d[1]/*", "matched/"):
        fs.get(source, f"{tmp_path}/got[1]/{target}", recursive=True)
        fs.copy(source, "copied[1]/" + target, recursive=True)
    make(tmp_path / "local", tree)
    for source, target in ("r[1]", "file"), ("d[1]", "tree"), ("d[1]/*", "matched/"):
        fs.put(f"{tmp_path}/local/{source}", "put[1]/" + target, recursive=True)
    wanted = {"file": "named", "tree/a": "within named", "matched/a": "within named"}
    assert contents(tmp_path / "got[1]") == wanted
    assert remote.contents() == tree | {f"{top}/{name}": text for top in ("copied[1]", "put[1]") for name, text in wanted.items()}


def test_dots_lead_to_the_parent_of_what_a_link_stands_for(fs: rdmafs.NFSFileSystem, remote: Remote, tmp_path: Path) -> None:
    tree = {"x": "top", "deep/x": "deep", "deep/er/y": "y", "link": "-> deep/er"}
    remote.make(tree)
    make(tmp_path / "local", tree)
    assert [fs.cat(path) for path in ("link/../x", "link/../../x", "deep/../x", "deep/../../x", fs.unstrip_protocol("/") + "link/../x")] == [
        b"deep", b"top", b"top", b"top", b"deep",
    ]  # fmt: skip
    assert (fs.glob("link/../x*"), fs.exists("absent/../x"), fs.exists("x/../x")) == (["/deep/x"], False, False)
    with pytest.raises(FileNotFoundError):
        fs.rm("absent/../x")
    fs.put(f"{tmp_path}/local/link/../x", "link/../put")
    fs.get_file("link/../x", f"{tmp_path}/local/link/../new/got")
    fs.rm("link/../x")
    assert remote.contents() == {"x": "top", "deep/put": "deep", "deep/er/y": "y", "link": "-> deep/er"}
    assert contents(tmp_path / "local") == tree | {"deep/new/got": "deep"}


def test_a_directory_that_another_client_has_replaced_is_not_remembered(servers: tuple[Server, Server]) -> None:
    top, fs = servers[0].directory, rdmafs.NFSFileSystem(servers[0].url)
    for number in range(3):
        make(top, {"a/b/c/f": str(number)})
        assert [fs.cat("a/b/c/f"), fs.cat("a/b/c/f")] == [b"%d" % number] * 2
        (top / "a/b").rename(top / "old")
        if number:
            shutil.rmtree(top / "old")
        else:
            (top / "old").rename(top / "kept")
    assert not fs.exists("a/b/c/f")

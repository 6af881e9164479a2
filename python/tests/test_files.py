import concurrent.futures
import gzip
import io
import os
import pickle
import random
import threading
from pathlib import Path

import pytest

import rdmafs
from rdmafs._file import File
from rdmafs._helper import MEMORY


def test_ranges_are_pythons_slices(fs: rdmafs.NFSFileSystem) -> None:
    data = random.Random(1).randbytes(5000)
    fs.pipe("f", data)
    ranges = [(start, end) for start in (None, 0, 7, -7, 5000, 9000, -9000, -(10**30)) for end in (None, 0, 3, 4097, -1, 9000, 10**30)]
    starts, ends = zip(*ranges)
    assert fs.cat_ranges(["f"] * len(ranges), starts, ends) == [data[start:end] for start, end in ranges]


def test_more_than_the_shared_memory_holds(fs: rdmafs.NFSFileSystem) -> None:
    files = {"/large": random.Random(2).randbytes(MEMORY + 5), "/small": b"x", "/empty": b"", "/other": b"y" * 100_000}
    fs.pipe(files)
    assert fs.cat(list(files)) == files
    with fs.open("large") as file:
        into = bytearray(MEMORY + 100)
        assert file.read(3) == files["/large"][:3]
        assert into[: file.readinto(into)] == files["/large"][3:]


def test_files_act_as_pythons_do(fs: rdmafs.NFSFileSystem) -> None:
    with fs.open("f", "wb") as file:
        file.write(b"one\n???\n")
        file.seek(4)
        file.write(b"two")
    with fs.open("f", "a") as file:
        file.write("three\n")
    with fs.open("f", "r") as file:
        assert list(file) == ["one\n", "two\n", "three\n"]
    with fs.open("f") as file:
        file.seek(-6, io.SEEK_END)
        assert pickle.loads(pickle.dumps(file)).read() == b"three\n"


def test_each_append_goes_to_the_present_end(fs: rdmafs.NFSFileSystem) -> None:
    with fs.open("log", "ab") as first, fs.open("log", "ab") as second:
        fs.mv("log", "rotated")
        for file, data in (first, b"1"), (second, b"2"), (first, b"3"):
            file.write(data)
            file.flush()
    assert fs.cat("rotated") == b"123"


def test_appends_through_one_helper_all_arrive(fs: rdmafs.NFSFileSystem, source: str) -> None:
    """The threads also race to make the file, and half of them come by another list of options."""
    other, threads, lines = rdmafs.NFSFileSystem(source, os.environ["TEST_OPTIONS"] + ",hard"), 4, 15
    start = threading.Barrier(threads)

    def append(thread: int) -> None:
        start.wait()
        for line in range(lines):
            with (fs, other)[thread % 2].open("log", "a") as file:
                file.write(f"{thread} {line}\n")

    with concurrent.futures.ThreadPoolExecutor(threads) as pool:
        list(pool.map(append, range(threads)))
    assert sorted(fs.cat("log").decode().splitlines()) == sorted(f"{thread} {line}" for thread in range(threads) for line in range(lines))


def test_discard_removes_only_what_has_no_name_yet(fs: rdmafs.NFSFileSystem) -> None:
    fs.pipe("log", b"old")
    appender = fs.open("log", "ab")
    appender.write(b" unflushed")
    appender.discard()
    committed, dropped = fs._open("committed", "wb", autocommit=False), fs._open("log", "wb", autocommit=False)
    assert isinstance(committed, File) and isinstance(dropped, File)
    committed.write(b"new")
    committed.commit()
    for file in committed, dropped, dropped:
        file.discard()
    assert fs.cat(fs.find("/")) == {"/log": b"old", "/committed": b"new"}


def test_a_name_that_exists_is_no_pattern_to_rm_and_mv(fs: rdmafs.NFSFileSystem) -> None:
    fs.pipe({name: b"" for name in ("a1", "a[1]", "b1", "b[1]", "c1")})
    fs.mv("b[1]", "moved")
    fs.rm(["a[1]", "c[1]"])
    assert fs.find("/") == ["/a1", "/b1", "/moved"]


def test_mv_of_a_list_takes_a_name_that_exists_for_itself(fs: rdmafs.NFSFileSystem) -> None:
    fs.pipe({"a": b"1", "b[1]": b"2", "b1": b"3"})
    fs.mv(["a", "b[1]"], "to/")
    assert fs.cat(fs.find("/")) == {"/to/a": b"1", "/to/b[1]": b"2", "/b1": b"3"}


def test_get_takes_a_path_object(fs: rdmafs.NFSFileSystem, tmp_path: Path) -> None:
    fs.pipe("f", b"data")
    fs.get("f", tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == b"data"


def test_truncate(fs: rdmafs.NFSFileSystem) -> None:
    with fs.open("f", "wb") as file:
        file.write(b"abcdef")
        file.seek(2)
        assert (file.truncate(), fs.cat("f")) == (2, b"ab")
        assert (file.truncate(4), file.tell(), file.seek(0, io.SEEK_END)) == (4, 2, 4)
        with pytest.raises(OSError, match="size"):
            file.truncate(-1)
    with fs.open("f") as file, pytest.raises(io.UnsupportedOperation):
        file.truncate(0)
    assert fs.cat("f") == b"ab\0\0"


def test_a_file_that_is_dropped_is_flushed(fs: rdmafs.NFSFileSystem) -> None:
    fs.open("f", "wb").write(b"data")
    assert fs.open("f").read() == b"data"


def test_a_transaction_shows_all_or_nothing(fs: rdmafs.NFSFileSystem) -> None:
    with pytest.raises(KeyError), fs.transaction:
        fs.pipe("lost", b"1")
        raise KeyError
    with fs.transaction:
        fs.pipe("kept", b"2")
        assert not fs.exists("kept")
    assert fs.cat(fs.find("/")) == {"/kept": b"2"}


def test_compression_is_passed_on(fs: rdmafs.NFSFileSystem) -> None:
    fs.pipe_file("f.gz", b"data", compression="infer")
    assert gzip.decompress(fs.cat("f.gz")) == fs.cat("f.gz", compression="gzip") == b"data"
    assert fs.cat(["f.gz", "absent"], on_error="omit", compression="infer") == {"/f.gz": b"data"}


def test_errors(fs: rdmafs.NFSFileSystem, source: str) -> None:
    fs.pipe("d/f", b"data")
    for error, call, path in [
        (FileNotFoundError, fs.open, "absent"), (FileNotFoundError, fs.cat, "absent"), (FileNotFoundError, fs.rm, "absent"),
        (IsADirectoryError, fs.open, "d"), (IsADirectoryError, fs.rm, "d"), (NotADirectoryError, fs.info, "d/f/g"),
        (FileExistsError, fs.mkdir, "d"), (ValueError, rdmafs.NFSFileSystem().info, "/d"),
    ]:  # fmt: skip
        with pytest.raises(error):
            call(path)
    assert fs.cat(["d/f", "absent"], on_error="omit") == {"/d/f": b"data"}
    with pytest.raises(OSError, match="unknown option"):
        rdmafs.NFSFileSystem(source, "frobnicate").exists("d")
    with pytest.raises(OSError, match="read-only"):
        rdmafs.NFSFileSystem(source, os.environ["TEST_OPTIONS"] + ",ro").rm("d/f")

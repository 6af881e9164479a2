"""The helper's life. Each script runs as a job of its own."""

import os
import pathlib
import subprocess
import sys

import pytest

PRELUDE = """
import multiprocessing, os, signal, socket, struct, sys, threading
import rdmafs
from rdmafs import _helper

fs = rdmafs.NFSFileSystem(sys.argv[1], os.environ["TEST_OPTIONS"])

def helpers():
    mark = b"RDMAFS_HELPER=" + os.environ["RDMAFS_HELPER"].encode()
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            if b"\\0serve-python" in open(f"/proc/{pid}/cmdline", "rb").read() and mark in open(f"/proc/{pid}/environ", "rb").read():
                found.append(int(pid))
        except OSError:
            pass
    return found

def read(fs, name):
    return fs.cat(name), helpers()
"""


def job(tmp_path: pathlib.Path, source: str, body: str, **environment: str) -> subprocess.CompletedProcess[str]:
    """It returns once the helper has ended too, since that holds the pipe of standard error."""
    script = tmp_path / "job.py"
    script.write_text(PRELUDE + "if __name__ == '__main__':" + body)
    inherited = {name: value for name, value in os.environ.items() if name != "RDMAFS_HELPER"}
    return subprocess.run([sys.executable, script, source], env=inherited | environment, capture_output=True, text=True, timeout=120, check=False)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_share_one_helper(tmp_path: pathlib.Path, source: str, method: str) -> None:
    ended = job(tmp_path, source, f"""
    fs.pipe({{str(n): b"%d" % n for n in range(12)}})
    context = multiprocessing.get_context("{method}")
    doomed = context.Process(target=read, args=(fs, "0"))
    doomed.start()
    doomed.kill()
    with context.Pool(3) as pool:
        assert pool.starmap(read, [(fs, str(n)) for n in range(12)]) == [(b"%d" % n, helpers()) for n in range(12)]
    assert len(helpers()) == 1
    """)  # fmt: skip
    assert (ended.returncode, ended.stderr) == (0, "")


def test_a_dead_helper_is_an_exception_and_is_replaced(tmp_path: pathlib.Path, source: str) -> None:
    ended = job(tmp_path, source, """
    fs.pipe("f", b"data")
    (helper,) = helpers()
    os.kill(helper, signal.SIGSTOP)
    threading.Timer(0.2, os.kill, [helper, signal.SIGKILL]).start()
    try:
        fs.cat("f")
    except ConnectionResetError:
        print(fs.cat("f"))
    """)  # fmt: skip
    assert ended.stdout == "b'data'\n", ended.stderr


def test_ctrl_c_ends_a_call_and_not_the_helper(tmp_path: pathlib.Path, source: str) -> None:
    ended = job(tmp_path, source, """
    signal.signal(signal.SIGINT, signal.default_int_handler)
    fs.pipe({"f": b"first", "g": b"second"})
    (helper,) = helpers()
    for each in signal.SIGTERM, signal.SIGINT, signal.SIGSTOP:
        os.kill(helper, each)
    threading.Timer(0.2, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
    try:
        fs.cat("f")
    except KeyboardInterrupt:
        os.kill(helper, signal.SIGCONT)
        print(fs.cat("g"), helpers() == [helper])
    """)  # fmt: skip
    assert ended.stdout == "b'second' True\n", ended.stderr


def test_another_user_is_not_served(tmp_path: pathlib.Path, source: str) -> None:
    ended = job(tmp_path, source, """
    fs.ls("/")
    address = f"\\0rdmafs-python-0-{_helper._FAMILY}"
    os.seteuid(4242)
    with socket.socket(socket.AF_UNIX) as stranger:
        stranger.connect(address)
        print(stranger.recv(4))
    """)  # fmt: skip
    assert ended.stdout == "b''\n", ended.stderr


def test_a_missing_or_different_program_is_explained(tmp_path: pathlib.Path, source: str) -> None:
    assert "not on PATH" in job(tmp_path, source, " fs.exists('f')", PATH=str(tmp_path)).stderr
    assert "install both from one release" in job(tmp_path, source, " _helper.VERSION += 1; fs.exists('f')").stderr
    (tmp_path / "rdmafs").symlink_to("/bin/false")
    assert "older than this package" in job(tmp_path, source, " fs.exists('f')", PATH=str(tmp_path)).stderr

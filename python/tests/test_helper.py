"""The helper's life. Each script runs as a job of its own."""

import os
import pathlib
import re
import subprocess
import sys

import pytest
from trees import Server

import rdmafs

PRELUDE = """
import multiprocessing, os, signal, socket, struct, sys, threading
import rdmafs
from rdmafs import _helper

fs = rdmafs.NFSFileSystem(sys.argv[1], os.environ["TEST_OPTIONS"])

def freeze(pid):
    os.kill(pid, signal.SIGSTOP)  # Its threads stop only once they have been scheduled.
    while any("(stopped)" not in open(f"/proc/{pid}/task/{thread}/status").read() for thread in os.listdir(f"/proc/{pid}/task")):
        os.sched_yield()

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
    freeze(helper)
    threading.Timer(0.2, os.kill, [helper, signal.SIGKILL]).start()
    try:
        fs.cat("f")
    except ConnectionResetError:
        print(fs.cat("f"))
    """)  # fmt: skip
    assert ended.stdout == "b'data'\n", ended.stderr


def test_an_awaited_read_holds_up_neither_its_loop_nor_the_next_one(tmp_path: pathlib.Path, source: str) -> None:
    ended = job(tmp_path, source, """
    import asyncio
    fs.pipe({"f": b"first", "g": b"second"})
    (helper,) = helpers()
    freeze(helper)
    async def give_up():
        reading = asyncio.ensure_future(fs._cat_file("f"))
        for _ in range(10):
            await asyncio.sleep(0)
        reading.cancel()
    asyncio.run(give_up())
    os.kill(helper, signal.SIGCONT)
    print(asyncio.run(fs._cat_file("g")))
    """)  # fmt: skip
    assert (ended.stdout, ended.stderr) == ("b'second'\n", "")


def test_ctrl_c_ends_a_call_and_not_the_helper(tmp_path: pathlib.Path, source: str) -> None:
    ended = job(tmp_path, source, """
    signal.signal(signal.SIGINT, signal.default_int_handler)
    fs.pipe({"f": b"first", "g": b"second"})
    (helper,) = helpers()
    for each in signal.SIGTERM, signal.SIGINT:
        os.kill(helper, each)
    freeze(helper)
    threading.Timer(0.2, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
    try:
        fs.cat("f")
    except KeyboardInterrupt:
        os.kill(helper, signal.SIGCONT)
        print(fs.cat("g"), helpers() == [helper])
    """)  # fmt: skip
    assert ended.stdout == "b'second' True\n", ended.stderr


def test_reads_that_are_given_up_leave_no_memory_behind(tmp_path: pathlib.Path, servers: tuple[Server, Server]) -> None:
    """A relay holds back the replies until the reader has gone. The helper's mappings are counted by what is left at their addresses."""
    server = servers[0]
    (server.directory / "large").write_bytes(b"x" * (16 << 20))
    ended = job(tmp_path, server.url, f"""
    import json, time
    listener, flowing, held = socket.create_server(("127.0.0.1", 0)), threading.Event(), threading.Event()
    def pump(source, to, replies):
        while data := source.recv(1 << 16):
            if replies and not flowing.is_set():
                held.set()
                flowing.wait()
            to.sendall(data)
    def relay():
        while True:
            client, upstream = listener.accept()[0], socket.create_connection(("127.0.0.1", {server.port}))
            for arguments in (client, upstream, False), (upstream, client, True):
                threading.Thread(target=pump, args=arguments, daemon=True).start()
    flowing.set()
    threading.Thread(target=relay, daemon=True).start()
    port = listener.getsockname()[1]
    file = rdmafs.NFSFileSystem(f"nfs://127.0.0.1:{{port}}/", f"vers=3,proto=tcp,mountport={{port}}").open("large")
    (helper,) = helpers()
    def mappings(name=""):
        return [[int(each, 16) for each in line.split()[0].split("-")] for line in open(f"/proc/{{helper}}/maps") if name in line]
    def until(condition):
        for _ in range(6000):
            if condition():
                return
            time.sleep(0.01)
        sys.exit("it never happened")
    before = mappings("memfd:rdmafs")
    for _ in range(3):
        flowing.clear()
        held.clear()
        reader = _helper.Connection()
        ((start, end),) = [each for each in mappings("memfd:rdmafs") if each not in before]
        export = file.fs.paths.export("/")
        read = export.operation("read", "/large", Handle=file._buffered.raw.info["Handle"], Size=16 << 20, Start=0, End=16 << 20)
        text = json.dumps({{"Source": export.server, "Options": export.options, "Operations": [read]}}).encode()
        reader.socket.sendall(struct.pack("<I", len(text)) + text)
        held.wait()
        reader.socket.close()
        until(lambda: mappings("memfd:rdmafs") == before)
        flowing.set()
        until(lambda: not any(first <= start and end <= last for first, last in mappings()))
    print(len(file.read()))
    """)  # fmt: skip
    assert ended.stdout == f"{16 << 20}\n", ended.stderr


def test_a_warning_reaches_logging_while_its_call_waits(tmp_path: pathlib.Path, source: str) -> None:
    (served := tmp_path / "served").mkdir()
    ended = job(tmp_path, source, f"""
    import logging, re, subprocess
    server = subprocess.Popen(["rdmafs", "serve", "{served}", "--port", "0", "--rdma-port", "0"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    try:
        fs = rdmafs.NFSFileSystem("127.0.0.1:/", re.search(r"-o (\\S+)", server.stdout.readline())[1] + ",proto=tcp,timeo=5,retrans=1")
        fs.touch("f")
        class Wake(logging.Handler):
            def emit(self, record):
                print(record.name, record.levelname, record.getMessage())
                server.send_signal(signal.SIGCONT)
        logging.getLogger().addHandler(Wake())
        server.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, server.pid, os.WSTOPPED)
        assert fs.exists("f")
    finally:
        server.kill()
    """)  # fmt: skip
    assert ended.returncode == 0 and re.match("rdmafs WARNING .*not responding", ended.stdout), ended


def test_files_that_are_left_open_are_flushed_at_the_end(tmp_path: pathlib.Path, source: str, fs: rdmafs.NFSFileSystem) -> None:
    ended = job(tmp_path, source, """
    binary, text, circle = fs.open("binary", "wb"), fs.open("text", "w"), [fs.open("circle", "wb")]
    circle.append(circle)
    binary.write(bytes(300_000)), text.write("text"), circle[0].write(bytes(300_000)), circle[0].write(b"x")
    """)  # fmt: skip
    assert (ended.stderr, fs.du("/", total=False)) == ("", {"/binary": 300_000, "/circle": 300_001, "/text": 4})


@pytest.mark.parametrize("ending", ["daemon", "worker"])
def test_files_that_python_does_not_close_are_flushed_too(tmp_path: pathlib.Path, source: str, fs: rdmafs.NFSFileSystem, ending: str) -> None:
    ended = job(tmp_path, source, f"""
    inherited, log, files = fs.open("inherited", "wb"), fs.open("log", "ab"), []
    log.write(b"once")
    def write():
        files.extend([fs.open("new", "wb"), fs.open("appended", "ab")])
        for file in inherited, *files:
            file.write(bytes(1 << 20))
        files[0].write(b"x")
    if "{ending}" == "daemon":
        threading.Thread(target=lambda: threading.Event().wait(), daemon=True).start()
        write()
    else:
        worker = multiprocessing.get_context("fork").Process(target=write)
        worker.start()
        worker.join()
    """)  # fmt: skip
    assert (ended.stderr, fs.du("/", total=False)) == ("", {"/inherited": 1 << 20, "/new": (1 << 20) + 1, "/appended": 1 << 20, "/log": 4})


@pytest.mark.parametrize("mode", ["wb", "ab", "w"])
@pytest.mark.parametrize("ending", ["del file", "threading.Thread(target=lambda: threading.Event().wait(), daemon=True).start()"])
def test_a_loss_in_a_file_that_is_never_closed_is_logged(tmp_path: pathlib.Path, servers: tuple[Server, Server], mode: str, ending: str) -> None:
    ended = job(tmp_path, servers[0].url, f"""
    file = rdmafs.NFSFileSystem(sys.argv[1]).open("f", "{mode}")
    file.write({"b" * ("b" in mode)}"x" * 100_000)
    os.remove("{servers[0].directory}/f")
    {ending}
    """)  # fmt: skip
    assert "'/f' was never closed" in ended.stderr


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

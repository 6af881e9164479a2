"""Connections to the helper process. internal/cli/python/protocol.go describes what they carry."""

from __future__ import annotations

import contextlib
import errno
import json
import logging
import mmap
import os
import secrets
import socket
import struct
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ._program import find_program

VERSION = 3
MEMORY = 32 << 20
MAX_OPERATIONS = 1024

Message = dict[str, Any]
# It is told the indexes of the operations that have succeeded since its last call, and all the bytes that the batch has copied.
Progress = Callable[[Sequence[int], int], None]

_LOG = logging.getLogger("rdmafs")
# Open files keep connections between their calls only while fewer than this are lent. Each has two descriptors and its memory.
_SPARE_CONNECTIONS = 32

_WORD = struct.Struct("<I")
_PEER = struct.Struct("iII")
# A helper that has just lost its last client may take a connection and end. The next try starts another.
_TRIES = 4

# Workers inherit the name, whether forked or spawned. Another job has its own, so that its end leaves ours alone.
_FAMILY = os.environ.setdefault("RDMAFS_HELPER", secrets.token_hex(8))


class _Process:
    """What this process holds. A forked child must neither use it nor keep it open."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.sockets: set[socket.socket] = set()
        self.idle: list[Connection] = []
        self.lent: set[Connection] = set()
        # anchor carries nothing. It keeps the helper, and its order of changes, while other connections come and go.
        self.anchor: socket.socket | None = None

    def open(self) -> socket.socket:
        opened = socket.socket(socket.AF_UNIX)
        opened.settimeout(None)
        self.sockets.add(opened)
        return opened

    def close(self, opened: socket.socket) -> None:
        self.sockets.discard(opened)
        opened.close()


_process = _Process()


def _forget_parent() -> None:
    global _process
    for inherited in _process.sockets:
        inherited.close()
    _process = _Process()


os.register_at_fork(after_in_child=_forget_parent)


def _start(address: str, client: socket.socket) -> None:
    """Start a helper with client as its first connection, unless another process is quicker."""
    program, listener = find_program(), _process.open()
    try:
        try:
            listener.bind(address)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            time.sleep(0.05)
            client.connect(address)
            return
        listener.listen(socket.SOMAXCONN)
        client.connect(address)
        # The shell ends at once, so the helper is nobody's child to wait for.
        script = 'exec 3<&0; "$0" serve-python <&3 3<&- &'
        subprocess.run(["/bin/sh", "-c", script, program], stdin=listener.fileno(), stdout=subprocess.DEVNULL, start_new_session=True, check=True)
    finally:
        _process.close(listener)


def _receive(source: socket.socket, size: int) -> bytearray:
    data = bytearray(size)
    rest = memoryview(data)
    while rest:
        count = source.recv_into(rest)
        if count == 0:
            raise ConnectionResetError
        rest = rest[count:]
    return data


def _greet(client: socket.socket) -> memoryview:
    address = f"\0rdmafs-python-{os.geteuid()}-{_FAMILY}"
    try:
        client.connect(address)
    except ConnectionRefusedError:
        _start(address, client)
    _, owner, _ = _PEER.unpack(client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER.size))
    if owner != os.geteuid():
        raise RuntimeError(f"user {owner} has taken the name of the rdmafs helper: unset RDMAFS_HELPER and start again")
    client.sendall(_WORD.pack(VERSION), socket.MSG_NOSIGNAL)
    answer, descriptors, _, _ = socket.recv_fds(client, _WORD.size, 1)
    try:
        if not answer:
            raise ConnectionResetError
        if (version := _WORD.unpack(answer)[0]) != VERSION:
            raise RuntimeError(f"{find_program()} speaks version {version} of the helper's protocol, and this package {VERSION}: install both from one release")
        return memoryview(mmap.mmap(descriptors[0], MEMORY))
    finally:
        for descriptor in descriptors:
            os.close(descriptor)


def _connect() -> tuple[socket.socket, memoryview]:
    for _ in range(_TRIES):
        client = _process.open()
        try:
            return client, _greet(client)
        except BaseException as error:
            _process.close(client)
            if not isinstance(error, ConnectionError):
                raise
    raise RuntimeError(f"`{find_program()} serve-python` ends at once: it may be older than this package, so install both from one release")


class Connection:
    """Runs one batch at a time. The data is in memory."""

    def __init__(self) -> None:
        self._process, self._helper = _process, _process.anchor
        self._last_reply: Message = {}
        self.socket, self.memory = _connect()
        self._usable = True

    def run(self, batch: Message, progress: Progress | None = None) -> list[Message]:
        self.send({**batch, "Progress": True} if progress else batch)
        return self.receive(progress)

    def send(self, batch: Message) -> None:
        text = json.dumps(batch, separators=(",", ":")).encode()
        self._usable = False  # Until the whole answer has come, which Ctrl-C may prevent.
        with _noticing_the_end():
            self.socket.sendall(_WORD.pack(len(text)) + text, socket.MSG_NOSIGNAL)

    def wait(self, progress: Progress | None = None) -> list[Message]:
        """Return the results once they have come. After Ctrl-C it may be called again, unless that has cut a reply in two."""
        while not self.take_reply(progress):
            pass
        return list(self._last_reply["Results"])

    def take_reply(self, progress: Progress | None = None) -> bool:
        """Wait for the helper's next reply, unless the results have come, and return whether they have."""
        if "Results" not in self._last_reply:
            if self.socket.fileno() < 0:
                raise ConnectionResetError(errno.ECONNRESET, "an interruption has cut off the helper's answer, so the call may or may not have worked")
            with _noticing_the_end():
                self.socket.recv(1, socket.MSG_PEEK)
                self._last_reply = self._read_reply()
            for line in self._last_reply.get("Log", []):
                _LOG.log(logging.WARNING if line["Level"] == "warning" else logging.ERROR, "%s", line["Text"])
            if progress:
                progress(self._last_reply.get("Done", []), self._last_reply.get("Bytes", 0))
        return "Results" in self._last_reply

    def _read_reply(self) -> Message:
        try:
            return dict(json.loads(_receive(self.socket, _WORD.unpack(_receive(self.socket, _WORD.size))[0])))
        except BaseException:
            self._process.close(self.socket)
            raise

    def receive(self, progress: Progress | None = None) -> list[Message]:
        results = self.wait(progress)
        reply, self._last_reply = self._last_reply, {}
        self._usable = "Retire" not in reply
        return results

    def give_back(self) -> None:
        """A batch that is still running is given up."""
        with self._process.lock:
            self._process.lent.discard(self)
            if self._usable and self._helper is self._process.anchor:
                self._process.idle.append(self)
            else:
                self._process.close(self.socket)


@contextlib.contextmanager
def _noticing_the_end() -> Iterator[None]:
    try:
        yield
    except ConnectionError:
        _drop_helper()
        raise ConnectionResetError(errno.ECONNRESET, "the rdmafs helper has ended; the next call starts another") from None


def _drop_helper() -> None:
    with _process.lock:
        for opened in [each.socket for each in _process.idle] + ([_process.anchor] if _process.anchor else []):
            _process.close(opened)
        _process.idle, _process.anchor = [], None


def borrow() -> Connection:
    with _process.lock:
        _process.anchor = _process.anchor or _connect()[0]
        lent = _process.idle.pop() if _process.idle else Connection()
        _process.lent.add(lent)
    return lent


def has_spare() -> bool:
    return len(_process.lent) < _SPARE_CONNECTIONS


@contextlib.contextmanager
def connection() -> Iterator[Connection]:
    lent = borrow()
    try:
        yield lent
    finally:
        lent.give_back()

"""Random calls give the results, the errors and the trees that they give on LocalFileSystem.

Each `differs` is one of the differences that docs/python.md lists. TEST_EXAMPLES sets how many runs there are, and TEST_SEED picks others.
"""

# The linter has no hypothesis.
# mypy: allow-untyped-decorators, allow-subclassing-any

from __future__ import annotations

import contextlib
import io
import os
import secrets
import shutil
import stat
from collections.abc import Callable
from pathlib import Path
from typing import Any

import hypothesis
from fsspec.implementations.local import LocalFileSystem
from hypothesis import stateful, strategies
from trees import Remote, Server, make

import rdmafs

# A link that is moved upwards may lead above the top, so there is room there.
TOP = "1/2/3/4/top"
START = {"a": "file a\nline 2\n", "d/a": "d/a", "d/e/b": "", "e/": "", "l": "-> d", "d/l": "-> ../a", "e/loop": "-> loop", "d/e/l": "-> gone", "d/e/up": "-> .."}

NAMES = strategies.sampled_from(["a", "b", "d", "e", "l", "n", "ü x"])
DATA = strategies.sampled_from([b"", b"x", b"one\ntwo\n", bytes(range(256)) * 3])
OFFSETS = strategies.sampled_from([0, 1, 5, 700, 9000])
DEPTHS = strategies.sampled_from([None, None, 1, 2])
FLAGS = strategies.booleans()
PATTERNS = strategies.sampled_from(["*", "**", "*/*", "**/a", "?/[ab]", "d/*", "l/*", "l/**", "*/", "d/**/", "n/*", "a/*", "[!d]"])
FILE_CALLS = strategies.one_of(
    strategies.tuples(strategies.just("write"), DATA),
    strategies.tuples(strategies.sampled_from(["read", "readline", "seek", "truncate"]), OFFSETS),
    strategies.tuples(strategies.just("seek"), strategies.sampled_from([-3, 0, 2]), strategies.just(io.SEEK_END)),
    strategies.tuples(strategies.sampled_from(["read", "readline", "readlines", "tell", "truncate", "flush"])),
)

# A call gets a filesystem, and a function that puts a path below its top.
Call = Callable[[Any, Callable[[str], str]], Any]


def snapshot(top: Path) -> dict[str, Any]:
    def describe(path: Path) -> Any:
        return ("link", os.readlink(path)) if path.is_symlink() else "directory" if path.is_dir() else path.read_bytes()

    return {str(Path(parent, name).relative_to(top)): describe(Path(parent, name)) for parent, inner, files in os.walk(top) for name in inner + files}


def is_alike(ours: Any, theirs: Any) -> bool:
    """Our error may be of a narrower class, and have an errno where theirs has none."""
    if isinstance(theirs, Exception):
        return isinstance(ours, type(theirs)) and getattr(theirs, "errno", None) in (None, getattr(ours, "errno", None))
    return bool(ours == theirs)


class Twins(stateful.RuleBasedStateMachine):
    """look returns the tree of a directory on the server, by another way than the package."""

    def __init__(self, scratch: Path, source: str, options: str, look: Callable[[str], dict[str, Any]], look_often: bool) -> None:
        super().__init__()
        self.name = secrets.token_hex(8)
        self.base, self.source, self.options, self.look, self.look_often = scratch / self.name, source, options, look, look_often
        self.top = self.base / "twin" / TOP

    @stateful.initialize(auto_mkdir=FLAGS)
    def start(self, auto_mkdir: bool) -> None:
        make(self.top, START)
        Remote.copy(f"{self.base}/twin", f"{self.source}/{self.name}", self.options)
        self.ours, self.theirs = rdmafs.NFSFileSystem(f"{self.source}/{self.name}", self.options, auto_mkdir), LocalFileSystem(auto_mkdir=auto_mkdir)

    def teardown(self) -> None:
        if self.top.exists():
            assert self.look(self.name) == snapshot(self.base / "twin")
            shutil.rmtree(self.base)

    @stateful.invariant()
    def trees_are_alike(self) -> None:
        if self.look_often:
            assert self.look(self.name) == snapshot(self.base / "twin")

    def path(self, data: strategies.DataObject) -> str:
        known = strategies.sampled_from(sorted(snapshot(self.top)) or ["a"])
        below, anywhere = strategies.builds("{}/{}".format, known, NAMES), strategies.builds("{}/{}/{}".format, NAMES, NAMES, NAMES)
        return str(data.draw(strategies.one_of(known, NAMES, below, anywhere)))

    def outcome(self, fs: Any, call: Call) -> Any:
        prefix = "" if fs is self.ours else f"{self.base}/twin"

        def plain(value: Any) -> Any:
            if isinstance(value, dict) and "islink" in value:
                # A directory's size is its filesystem's own affair, and a listing of ours calls a link to a file a file.
                local = Path(f"{self.base}/twin", value["name"].removeprefix(prefix).lstrip("/"))
                kind = "file" if fs is self.theirs and value["islink"] and os.path.isfile(local) else value["type"]
                return plain(value["name"]), kind, None if os.path.isdir(local) else value["size"], value["islink"], value.get("destination"), sorted(value)
            if isinstance(value, dict):
                return {plain(key): plain(each) for key, each in value.items()}
            if isinstance(value, (list, tuple)):
                return [plain(each) for each in value]
            return value.removeprefix(prefix) if isinstance(value, str) else type(value) if isinstance(value, Exception) else value

        try:
            return plain(call(fs, lambda path: f"{prefix}/{TOP}/{path}"))
        except (OSError, ValueError) as error:
            return error

    def both(self, call: Call, any_error: bool = False) -> Any:
        theirs, ours = self.outcome(self.theirs, call), self.outcome(self.ours, call)
        assert is_alike(ours, OSError() if any_error and isinstance(theirs, OSError) else theirs), f"ours: {ours!r}, theirs: {theirs!r}"
        return theirs

    @stateful.rule(data=strategies.data(), slash=strategies.sampled_from(["", "", "/"]))
    def ask(self, data: strategies.DataObject, slash: str) -> None:
        path = self.path(data)
        for method in "info", "exists", "lexists", "isdir", "isfile", "islink", "cat", "cat_file", "head", "tail":
            if method != "lexists" or not slash:
                self.both(lambda fs, at, method=method: getattr(fs, method)(at(path) + slash))  # type: ignore[misc]
        self.both(lambda fs, at: [fs.created(at(path)).tzinfo, fs.modified(at(path)).tzinfo, fs.ukey(at(path)) == fs.ukey(at(path))])
        if not os.path.isdir(self.top / path):
            self.both(lambda fs, at: [fs.size(at(path)), fs.sizes([at(path)]), fs.read_block(at(path), 0, 3, b"\n")])

    @stateful.rule(data=strategies.data(), depth=DEPTHS, withdirs=FLAGS, topdown=FLAGS)
    def enumerate(self, data: strategies.DataObject, depth: int | None, withdirs: bool, topdown: bool) -> None:
        path = data.draw(strategies.sampled_from(["", self.path(data)]))
        self.both(lambda fs, at: sorted(fs.ls(at(path))))
        self.both(lambda fs, at: sorted(fs.ls(at(path), detail=True), key=lambda entry: entry["name"]))
        self.both(lambda fs, at: sorted((top, sorted(inner), sorted(files)) for top, inner, files in fs.walk(at(path), depth, topdown)))
        self.both(lambda fs, at: fs.find(at(path), depth, withdirs, detail=True))
        self.both(lambda fs, at: fs.expand_path(at(path), withdirs, depth))
        if all(map(os.path.isfile, self.theirs.find(self.top / path))):
            self.both(lambda fs, at: fs.du(at(path), total=topdown, maxdepth=depth))

    @stateful.rule(pattern=PATTERNS, depth=DEPTHS, recursive=FLAGS)
    def match(self, pattern: str, depth: int | None, recursive: bool) -> None:
        self.both(lambda fs, at: fs.glob(at(pattern), maxdepth=depth, detail=True))
        if not pattern.endswith("/"):  # differs: its expand_path drops the slash
            self.both(lambda fs, at: fs.expand_path(at(pattern), recursive, depth))
            self.both(lambda fs, at: fs.cat(at(pattern), on_error="return"))

    @stateful.rule(data=strategies.data(), start=strategies.sampled_from([None, 0, 2, -3, -9000]), end=strategies.sampled_from([None, 9000]))
    def read_ranges(self, data: strategies.DataObject, start: int | None, end: int | None) -> None:
        paths = [self.path(data), self.path(data)]
        self.both(lambda fs, at: fs.cat_ranges([at(path) for path in paths], start, end))
        self.both(lambda fs, at: fs.cat([at(path) for path in paths], on_error="omit"))

    @stateful.rule(data=strategies.data(), flag=FLAGS, method=strategies.sampled_from(["mkdir", "makedirs", "rm"]))
    def change_with_flag(self, data: strategies.DataObject, flag: bool, method: str) -> None:
        path = self.path(data)
        # Theirs fails at the end if it has removed a link on its own way.
        ways = [Path(os.path.realpath(parent)) for parent in (self.top / path).parents]
        if method != "rm" or not any(way.is_relative_to(os.path.realpath(self.top / path)) for way in ways):
            self.both(lambda fs, at: getattr(fs, method)(at(path), flag))

    @stateful.rule(data=strategies.data(), method=strategies.sampled_from(["rmdir", "rm_file"]))
    def remove(self, data: strategies.DataObject, method: str) -> None:
        path = self.path(data)
        self.both(lambda fs, at: getattr(fs, method)(at(path)))

    def making(self, path: str, call: Call) -> Any:
        """With auto_mkdir, what is in the way of a parent gives theirs mkdir's error, and ours open's."""
        return self.both(call, any_error=self.theirs.auto_mkdir and not os.path.isdir((self.top / path).parent))

    @stateful.rule(data=strategies.data(), truncate=FLAGS)
    def touch(self, data: strategies.DataObject, truncate: bool) -> None:
        path = self.path(data)
        self.making(path, lambda fs, at: fs.touch(at(path), truncate))

    @stateful.rule(data=strategies.data(), value=DATA)
    def pipe(self, data: strategies.DataObject, value: bytes) -> None:
        path = self.path(data)
        # differs: its "create" writes through a link that leads nowhere
        mode = "overwrite" if os.path.islink(self.top / path) else data.draw(strategies.sampled_from(["overwrite", "create"]))
        self.making(path, lambda fs, at: fs.pipe(at(path), value, mode=mode))

    @stateful.rule(data=strategies.data(), mode=strategies.sampled_from([0o700, 0o755, 0o1777]))
    def chmod(self, data: strategies.DataObject, mode: int) -> None:
        path = self.path(data)
        self.both(lambda fs, at: [fs.chmod(at(path), mode), stat.S_IMODE(fs.info(at(path))["mode"])])

    @stateful.rule(data=strategies.data())
    def symlink(self, data: strategies.DataObject) -> None:
        target, path = self.path(data), self.path(data)
        if self.both(lambda fs, at: fs.symlink(at(target), at(path))) is None:  # differs: our link is relative
            link = Path(os.path.realpath((self.top / path).parent), os.path.basename(path))
            link.unlink()
            link.symlink_to(os.path.relpath(self.top / target, link.parent))

    @stateful.rule(data=strategies.data())
    def link(self, data: strategies.DataObject) -> None:
        """The second name goes again, since a copy over it would replace only that one."""
        source, path = self.path(data), self.path(data)
        if not os.path.islink(self.top / source):
            self.both(lambda fs, at: [fs.link(at(source), at(path)), fs.info(at(source))["nlink"], fs.cat(at(path)), fs.rm_file(at(path))])

    @stateful.rule(data=strategies.data(), mode=strategies.sampled_from(["rb", "wb", "ab", "xb", "r+b", "w+b", "a+b", "rb+"]), calls=strategies.lists(FILE_CALLS, max_size=12))
    def use_file(self, data: strategies.DataObject, mode: str, calls: list[tuple[Any, ...]]) -> None:
        path = self.path(data)

        def use(fs: Any, at: Callable[[str], str]) -> list[Any]:
            results = []
            with fs.open(at(path), mode) as file:
                if mode == "ab":  # differs: ours starts at the end
                    file.seek(0, io.SEEK_END)
                for method, *arguments in calls:
                    try:
                        results.append(getattr(file, method)(*arguments))
                    except OSError as error:
                        results.append(error)
                    if "a" in mode:  # Python's own place in a file is unsure while an append is in its buffer.
                        file.flush()
                        file.seek(0, io.SEEK_CUR)
            return results

        self.making(path, use)

    @stateful.rule(data=strategies.data(), value=DATA)
    def follow(self, data: strategies.DataObject, value: bytes) -> None:
        path = self.path(data)

        def follow(fs: Any, at: Callable[[str], str]) -> list[Any]:
            with fs.open(at(path)) as reader, fs.open(at(path), "ab") as writer:
                return [reader.read(), writer.write(value), writer.flush(), reader.read(5), reader.read(), reader.seek(0, io.SEEK_END)]

        self.both(follow)

    @stateful.rule(data=strategies.data(), value=DATA, fails=FLAGS)
    def transact(self, data: strategies.DataObject, value: bytes, fails: bool) -> None:
        path = self.path(data)
        local = self.top / path

        def transact(fs: Any, at: Callable[[str], str]) -> list[Any]:
            with contextlib.suppress(KeyError), fs.transaction:
                fs.pipe(at(path), value)
                seen = [sorted(fs.ls(at(os.path.dirname(path)))), fs.exists(at(path))]
                if fails:
                    raise KeyError
            return seen

        if os.path.isdir(local.parent) and not local.is_symlink() and not local.is_dir():  # differs: a transaction's file goes where a write would
            self.both(transact)

    def ours_is_stricter(self, source: str, target: str) -> bool:
        """differs: ours refuses to put a directory into itself, or a link in the place of what it leads to."""
        ends = {os.path.realpath(self.top / target), os.path.realpath(self.top / target / os.path.basename(source))}
        return any(Path(end).is_relative_to(os.path.realpath(self.top / source)) for end in ends)

    @stateful.rule(data=strategies.data())
    def mv(self, data: strategies.DataObject) -> None:
        source, target = self.path(data), self.path(data)
        fails = not os.path.lexists(self.top / source) or not os.path.isdir((self.top / target).parent)
        # differs: theirs makes parents before it fails, and where rename fails it tries a copy
        if self.ours_is_stricter(source, target) or (fails and self.theirs.auto_mkdir and not os.path.lexists(self.top / source)):
            return
        self.both(lambda fs, at: fs.mv(at(source), at(target)), any_error=fails or os.path.isdir(self.top / source))

    @stateful.rule(data=strategies.data(), method=strategies.sampled_from(["copy", "get", "put"]), recursive=FLAGS, depth=DEPTHS, slashes=strategies.tuples(FLAGS, FLAGS))
    def transfer(self, data: strategies.DataObject, method: str, recursive: bool, depth: int | None, slashes: tuple[bool, bool]) -> None:
        source = data.draw(strategies.sampled_from([self.path(data), self.path(data), "d/*", "d/e/?", "*/a"]))
        target = self.path(data)
        source += "/" * (slashes[0] and os.path.isdir(self.top / source))
        target += "/" * (slashes[1] and not os.path.isfile(self.top / target))
        # differs: ours always makes parents, checks its plan first, and goes on after a failure. So only what works on a spare tree is compared.
        self.theirs, usual = LocalFileSystem(auto_mkdir=True), self.theirs
        try:
            if self.is_plain_transfer(source, target, recursive, depth):
                self.both(lambda fs, at: self.transferred(fs, at, method, source, target, recursive=recursive, maxdepth=depth))
        finally:
            self.theirs = usual

    def is_plain_transfer(self, source: str, target: str, recursive: bool, depth: int | None) -> bool:
        spare = self.base / "spare"
        shutil.rmtree(spare, ignore_errors=True)
        shutil.copytree(self.base / "twin", spare, symlinks=True)
        try:
            sources = self.theirs.expand_path(f"{self.top}/{source}", recursive, depth)
            self.theirs.copy(f"{spare}/{TOP}/{source}", f"{spare}/{TOP}/{target}", recursive=recursive, maxdepth=depth, on_error="raise")
        except OSError:
            return False
        end, before = Path(os.path.realpath(self.top / target)), snapshot(self.base / "twin")
        overlaps = any(end.is_relative_to(real) or real.is_relative_to(end) for real in (Path(os.path.realpath(each)) for each in sources))
        onto_links = any(isinstance(kind, tuple) and (self.base / "twin" / name).is_relative_to(end) for name, kind in before.items())
        return snapshot(spare) != before and not overlaps and not (recursive and onto_links) and (os.path.exists(self.top / target) or not os.path.islink(self.top / target))

    def transferred(self, fs: Any, at: Callable[[str], str], method: str, source: str, target: str, **options: Any) -> Any:
        """The local end is a copy of the tree as it was."""
        local = self.base / ("ours" if fs is self.ours else "theirs")
        if fs is self.theirs:
            for each in "ours", "theirs":
                shutil.rmtree(self.base / each, ignore_errors=True)
                shutil.copytree(self.base / "twin", self.base / each, symlinks=True)
        getattr(fs, method)(f"{local}/{TOP}/{source}" if method == "put" else at(source), f"{local}/{TOP}/{target}" if method == "get" else at(target), **options)
        return snapshot(local)


def run(factory: Callable[[], Twins], examples: int) -> None:
    seeded = hypothesis.seed(os.environ.get("TEST_SEED", "0"))(factory)
    settings = hypothesis.settings(max_examples=examples, stateful_step_count=30, deadline=None, database=None, phases=[hypothesis.Phase.generate], suppress_health_check=list(hypothesis.HealthCheck))
    stateful.run_state_machine_as_test(seeded, settings=settings)


def test_on_a_server_whose_tree_is_seen_after_each_call(servers: tuple[Server, Server], tmp_path: Path) -> None:
    server = servers[0]
    run(lambda: Twins(tmp_path, "127.0.0.1:", server.options, lambda name: snapshot(server.directory / name), True), int(os.environ.get("TEST_EXAMPLES", "100")))


def test_on_the_export(source: str, tmp_path: Path) -> None:
    options = os.environ["TEST_OPTIONS"]

    def look(name: str) -> dict[str, Any]:
        Remote.copy(f"{source}/{name}", f"{tmp_path}/{name}/down", options)
        return snapshot(tmp_path / name / "down")

    run(lambda: Twins(tmp_path, source, options, look, False), int(os.environ.get("TEST_EXAMPLES", "8")))

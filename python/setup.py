"""Puts the rdmafs program into the wheel, if Go can build it here. pyproject.toml has the rest.

RDMAFS_PROGRAM=omitted leaves it out, and RDMAFS_PROGRAM=required fails where it would be left out.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import setuptools

TOP = Path(__file__).resolve().parent.parent
GO = os.environ.get("GO", "go")
# The program asks for no version of any symbol of the C library, so the oldest tag that both architectures have is true.
PLATFORMS = {"linux/amd64": "manylinux_2_17_x86_64", "linux/arm64": "manylinux_2_17_aarch64"}


class CannotBuildError(Exception):
    """Says what the program's build lacks."""


def go(*arguments: str) -> str:
    done = subprocess.run([GO, *arguments], cwd=TOP, env={**os.environ, "CGO_ENABLED": "0"}, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise CannotBuildError(done.stderr.strip())
    return done.stdout


def platform_tag() -> str:
    if not (TOP / "packaging/compile").exists():
        raise CannotBuildError("this directory has been copied out of the source tree")
    if shutil.which(GO) is None:
        raise CannotBuildError("Go is not on PATH")
    target = "/".join(go("env", "GOOS", "GOARCH").split())
    if target not in PLATFORMS:
        raise CannotBuildError(f"it does not run on {target}")
    go("list", "-buildvcs=false", "-deps", "./cmd/rdmafs")  # This fails if Go is too old, or cannot fetch the modules.
    return PLATFORMS[target]


class BuildProgram(setuptools.Command):  # type: ignore[misc]
    """Takes the place of build_scripts. As a script the program lands in bin, and starts with no Python in front of it."""

    def initialize_options(self) -> None:
        self.build_dir = ""
        self.build_lib = ""

    def finalize_options(self) -> None:
        build = self.get_finalized_command("build")
        self.build_dir, self.build_lib = build.build_scripts, build.build_lib

    def get_source_files(self) -> list[str]:
        return []

    def run(self) -> None:
        subprocess.run([TOP / "packaging/compile", Path(self.build_dir, "rdmafs"), "-s", "-w"], check=True)
        package = Path(self.build_lib, "rdmafs")
        package.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(TOP / "LICENSE", package / "LICENSE")
        (package / "THIRD-PARTY").write_bytes(subprocess.check_output([TOP / "packaging/notices"]))
        for file in package.glob("*.*"):
            file.chmod(0o644)  # setuptools keeps the mode of py.typed, so the clone's umask would change the wheel.


def program_settings() -> dict[str, Any]:
    wish = os.environ.get("RDMAFS_PROGRAM")
    if wish == "omitted":
        return {}
    try:
        return {"scripts": ["rdmafs"], "cmdclass": {"build_scripts": BuildProgram}, "options": {"bdist_wheel": {"plat_name": platform_tag()}}}
    except CannotBuildError as lack:
        if wish == "required":
            sys.exit(f"cannot build the rdmafs program: {lack}")
        print(f"warning: the rdmafs program is left out, and must be on PATH: {lack}", file=sys.stderr)
        return {}


setuptools.setup(**program_settings())

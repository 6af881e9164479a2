"""Where the rdmafs program is."""

from __future__ import annotations

import os
import shutil
from importlib import metadata
from pathlib import Path


def _recorded_by_pip() -> str | None:
    """After `pip install -e` the package stays in its clone, and only pip's record leads to the program."""
    files = (file for installed in metadata.distributions(name="rdmafs") for file in installed.files or ())
    return next(filter(None, (shutil.which(str(file.locate())) for file in files if file.name == "rdmafs")), None)


def find_program() -> str:
    """Prefer the program that was installed with this package: its environment need not be active, and PATH may lead to another release."""
    site = Path(__file__).absolute().parent.parent
    in_prefix = site.match("lib*/python*/*-packages") or site.match("share/rdmafs/python")
    # `pip install --target` puts bin beside the package.
    beside = (site.parents[2] if in_prefix else site) / "bin"
    program = shutil.which("rdmafs", path=os.pathsep.join([str(beside), *os.get_exec_path()])) or _recorded_by_pip()
    if program is None:
        # Not FileNotFoundError, which callers would take for an absent file.
        raise RuntimeError(
            "the rdmafs program is not on PATH, and did not come with this package: "
            "add its directory to PATH, install a wheel that has it, or install from source again with Go on PATH"
        )
    return program

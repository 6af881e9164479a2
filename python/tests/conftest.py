"""The tests use the export that TEST_SOURCE and TEST_OPTIONS name, and the rdmafs on PATH."""

import os
import secrets
from collections.abc import Iterator

import pytest

import rdmafs


@pytest.fixture
def source() -> Iterator[str]:
    """A new directory."""
    top, name = rdmafs.NFSFileSystem(os.environ["TEST_SOURCE"], os.environ["TEST_OPTIONS"]), secrets.token_hex(8)
    top.mkdir(name)
    yield f"{os.environ['TEST_SOURCE'].rstrip('/')}/{name}"
    top.rm(name, recursive=True)


@pytest.fixture
def fs(source: str) -> rdmafs.NFSFileSystem:
    return rdmafs.NFSFileSystem(source, os.environ["TEST_OPTIONS"], auto_mkdir=True)

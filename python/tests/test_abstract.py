"""fsspec's own tests of a filesystem."""

import os

import pytest
from fsspec.tests import abstract

import rdmafs


class Fixtures(abstract.AbstractFixtures):  # type: ignore[misc]
    @pytest.fixture
    def fs_path(self) -> str:
        return "/work"

    @pytest.fixture
    def fs(self, source: str) -> rdmafs.NFSFileSystem:
        filesystem = rdmafs.NFSFileSystem(source, os.environ["TEST_OPTIONS"], auto_mkdir=True)
        filesystem.mkdir("work")
        return filesystem


class TestCopy(abstract.AbstractCopyTests, Fixtures):  # type: ignore[misc]
    pass


class TestGet(abstract.AbstractGetTests, Fixtures):  # type: ignore[misc]
    pass


class TestPut(abstract.AbstractPutTests, Fixtures):  # type: ignore[misc]
    pass


class TestOpen(abstract.AbstractOpenTests, Fixtures):  # type: ignore[misc]
    pass


class TestPipe(abstract.AbstractPipeTests, Fixtures):  # type: ignore[misc]
    pass

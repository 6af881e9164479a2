"""What users hand our files and URLs to."""

import io
import os
import subprocess
import sys
from pathlib import Path

import fsspec
import numpy
import pandas
import pyarrow
import pyarrow.parquet
import pytest

import rdmafs


def test_parquet_by_url(fs: rdmafs.NFSFileSystem) -> None:
    table, url = pyarrow.table({"n": range(300_000)}), fs.unstrip_protocol("t.parquet")
    with fsspec.open(url, "wb", options=os.environ["TEST_OPTIONS"]) as file:
        pyarrow.parquet.write_table(table, file)
    assert pyarrow.parquet.read_table("/t.parquet", filesystem=fs).equals(table)
    assert fs.info(url)["name"] == "/t.parquet"


def test_pandas_writes_an_open_file_and_not_the_local_one_of_that_path(fs: rdmafs.NFSFileSystem, tmp_path: Path) -> None:
    frame, local = pandas.DataFrame({"n": range(1000)}), tmp_path / "t.parquet"
    local.write_bytes(b"local")
    with fs.open(str(local), "wb") as file:
        frame.to_parquet(file)
    assert local.read_bytes() == b"local"
    with fs.open(str(local)) as file:
        assert pandas.read_parquet(file).equals(frame)


def test_numpy_does_not_take_a_file_for_a_local_one(fs: rdmafs.NFSFileSystem) -> None:
    array = numpy.arange(100_000)
    with fs.open("a.npy", "wb") as writer:
        numpy.save(writer, array)
    with fs.open("a.npy") as reader:
        assert (numpy.load(reader) == array).all()
    for file in reader, writer:  # Older releases go by the type alone.
        assert not isinstance(file, (io.FileIO, io.BufferedReader, io.BufferedWriter))


@pytest.mark.parametrize("imports", ["pandas, rdmafs", "rdmafs, pandas"])
def test_csv_by_url(fs: rdmafs.NFSFileSystem, imports: str) -> None:
    fs.pipe("in.csv", b"n\n1\n2\n")
    script = f"""import {imports}, sys
options = {{"options": sys.argv[2]}}
(pandas.read_csv(sys.argv[1] + "in.csv", storage_options=options) * 2).to_csv(sys.argv[1] + "out.csv", index=False, storage_options=options)"""
    subprocess.run([sys.executable, "-c", script, fs.unstrip_protocol("/"), os.environ["TEST_OPTIONS"]], check=True)
    assert fs.cat("out.csv") == b"n\n2\n4\n"

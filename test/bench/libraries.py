"""libraries.py WORK PATH prints the seconds that one piece of work takes, with connecting and without the imports.

PATH is a local one, or a URL whose options are in $o. The works "table" and "array" make the inputs of "scan" and "chunks".
"""

import os
import sys
import time
from typing import Any

import fsspec
import numpy
import pyarrow.dataset
import pyarrow.parquet
import rdmafs  # noqa: F401
import zarr

SIZE, STEP = 512 << 20, 1 << 20

work, path = sys.argv[1:]
options: dict[str, Any] = {"storage_options": {"options": os.environ["o"]}} if "://" in path else {}
fs, name = fsspec.core.url_to_fs(path, **options.get("storage_options", {}))
data = memoryview(os.urandom(STEP) * (SIZE // STEP if work.startswith("write") else 1))
numbers = numpy.random.default_rng(0)
pyarrow.array([0])  # It imports pandas.

began = time.perf_counter()
if work.startswith("write"):
    step = STEP if work == "write-steps" else SIZE
    with fs.open(name, "wb") as file:
        for start in range(0, SIZE, step):
            file.write(data[start : start + step])
elif work == "read":
    with fs.open(name) as file:
        assert len(file.read()) == SIZE
elif work == "read-steps":
    with fs.open(name) as file:
        assert sum(map(len, iter(lambda: file.read(STEP), b""))) == SIZE
elif work == "table":
    fs.mkdir(name)
    for part in range(16):
        pyarrow.parquet.write_table(pyarrow.table({column: numbers.random(1 << 18) for column in "abcdefgh"}), f"{name}/{part}.parquet", row_group_size=1 << 16)
elif work.startswith("scan"):
    columns = ["a", "e"] if work == "scan-columns" else None
    assert pyarrow.dataset.dataset(name, filesystem=fs).to_table(columns=columns).num_rows == 16 << 18
elif work == "array":
    zarr.create_array(path, data=numbers.random((4096, 4096)), chunks=(128, 128))
else:
    assert zarr.open_array(path, mode="r", **options)[:].shape == (4096, 4096)
print(f"{time.perf_counter() - began:.3f}")

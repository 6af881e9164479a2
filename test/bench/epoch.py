"""Prints the seconds that one shuffled epoch takes, after a listing: epoch.py DIR, or epoch.py SOURCE OPTIONS without a mount."""

import pathlib
import random
import sys
import time

import rdmafs

BATCH, SIZE = 64, 4096

fs = rdmafs.NFSFileSystem(sys.argv[1], sys.argv[2]) if sys.argv[2:] else None
names = fs.find("/") if fs else [str(path) for path in pathlib.Path(sys.argv[1]).glob("*/*")]
random.shuffle(names)
began = time.perf_counter()
for first in range(0, len(names), BATCH):
    batch = names[first : first + BATCH]
    contents = fs.cat(batch).values() if fs else [pathlib.Path(name).read_bytes() for name in batch]
    assert sum(map(len, contents)) == SIZE * len(batch)
print(f"{time.perf_counter() - began:.3f}")

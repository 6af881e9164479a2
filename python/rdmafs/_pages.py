"""Memory for a large read. Touching it for the first time costs more than the copy does, unless its pages are huge ones."""

from __future__ import annotations

import contextlib
import ctypes
import io
import mmap

# The C library gives an allocation of this size a mapping of its own, so the advice ends with it.
_LARGE = 32 << 20


def prefer_huge_pages(view: memoryview) -> None:
    if len(view) >= _LARGE:
        start = ctypes.addressof(ctypes.c_char.from_buffer(view))
        with contextlib.suppress(AttributeError):  # A Python that was built on an old system lacks the constant.
            ctypes.CDLL(None).madvise(ctypes.c_void_p(start - start % mmap.PAGESIZE), ctypes.c_size_t(len(view)), mmap.MADV_HUGEPAGE)


class Gathered:
    """Unlike a list of pieces, it becomes bytes without another copy."""

    def __init__(self, expected: int) -> None:
        self._whole = io.BytesIO(bytes(max(expected, 0)))
        with self._whole.getbuffer() as view:
            prefer_huge_pages(view)
        self.add = self._whole.write

    def finish(self) -> bytes:
        self._whole.truncate()
        return self._whole.getvalue()

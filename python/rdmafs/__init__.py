"""NFS over RDMA for fsspec, without a mount. It needs the rdmafs program on PATH."""

import fsspec

from ._filesystem import NFSFileSystem

__all__ = ["NFSFileSystem"]

fsspec.register_implementation("nfs", NFSFileSystem, clobber=True)

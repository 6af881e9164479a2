"""NFS over RDMA for fsspec, without a mount. It runs the rdmafs program as its helper."""

import sys
import urllib.parse

import fsspec

from ._filesystem import NamedFileSystem, NFSFileSystem

__all__ = ["NFSFileSystem", "NamedFileSystem"]

fsspec.register_implementation("nfs", NFSFileSystem, clobber=True)
fsspec.register_implementation("rdmafs", NamedFileSystem, clobber=True)

# pandas gives urlopen, and not fsspec, every scheme that urllib.parse lists. It copies that list when it is imported.
urllib.parse.uses_netloc[:] = [scheme for scheme in urllib.parse.uses_netloc if scheme != "nfs"]
getattr(sys.modules.get("pandas.io.common"), "_VALID_URLS", set()).discard("nfs")

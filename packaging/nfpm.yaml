# packaging/build runs nfpm with this file in a directory that holds the files to pack, under root/.
name: rdmafs
arch: ${ARCH}
version: ${VERSION}
version_schema: none
release: "1"
section: net
priority: optional
maintainer: The rdmafs project <maintainers@users.noreply.rdmafs.example>
license: Apache-2.0
description: |
  NFS client that mounts over RDMA, without root
  rdmafs mounts NFS exports through FUSE and speaks RPC-over-RDMA: through
  libibverbs on InfiniBand, RoCE and iWARP cards, or through its own software
  iWARP. TCP is the fallback.
rpm:
  buildhost: localhost
overrides:
  deb:
    depends: [fuse3, libc6]
    recommends: [libibverbs1, librdmacm1, ibverbs-providers]
    suggests: [python3, python3-fsspec]
  rpm:
    depends: [fuse3, glibc]
    recommends: [libibverbs, librdmacm]

// Preloaded into QEMU. libslirp 4.7 reads from a host connection that has been reset even when it has no room and
// polled only for writing, and then aborts ("soread: Assertion `buf_len != 0' failed"). Here it learns of the reset by writing.
#define _GNU_SOURCE
#include <dlfcn.h>

enum { READABLE = 1, WRITABLE = 2 }; // SLIRP_POLL_IN and SLIRP_POLL_OUT

typedef int events_fn(int index, void *opaque);
typedef void poll_fn(void *slirp, int failed, events_fn *events, void *opaque);

static events_fn *qemu_events;

static int events_asked_for(int index, void *opaque) {
  int events = qemu_events(index, opaque);
  return (events & (READABLE | WRITABLE)) == WRITABLE ? WRITABLE : events;
}

void slirp_pollfds_poll(void *slirp, int failed, events_fn *events, void *opaque) {
  static poll_fn *original;
  if (!original) original = dlsym(RTLD_NEXT, "slirp_pollfds_poll");
  qemu_events = events;
  original(slirp, failed, events_asked_for, opaque);
}

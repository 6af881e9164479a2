package main

/*
#include <malloc.h>
#include <sys/resource.h>

// This runs before Go's first threads start. Under `ulimit -v`, their arenas can leave Go's heap no room to grow into even
// before memory.SpareAddressSpace is reached.
__attribute__((constructor)) static void share_one_arena(void) {
#ifdef M_ARENA_MAX
	struct rlimit limit;
	if (getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
		mallopt(M_ARENA_MAX, 1);
	}
#endif
}
*/
import "C"

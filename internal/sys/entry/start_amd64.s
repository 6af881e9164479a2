//go:build !cgo

#include "textflag.h"

#define SYS_getrlimit 97
#define RLIMIT_AS 9
#define RLIM_INFINITY -1
#define M_ARENA_MAX -8

TEXT ·start(SB), NOSPLIT|NOFRAME, $0-0
	MOVQ $SYS_getrlimit, AX
	MOVQ $RLIMIT_AS, DI
	LEAQ -16(SP), SI
	SYSCALL
	CMPQ (SI), $RLIM_INFINITY
	JEQ  done
	MOVQ $M_ARENA_MAX, DI
	MOVQ $1, SI
	CALL libc_mallopt(SB)

done:
	JMP _rt0_amd64_linux(SB)

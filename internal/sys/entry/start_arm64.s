//go:build !cgo

#include "textflag.h"

#define SYS_getrlimit 163
#define RLIMIT_AS 9
#define RLIM_INFINITY -1
#define M_ARENA_MAX -8

TEXT ·start(SB), NOSPLIT|NOFRAME, $0-0
	MOVD $SYS_getrlimit, R8
	MOVD $RLIMIT_AS, R0
	SUB  $16, RSP, R1
	SVC
	MOVD (R1), R0
	CMP  $RLIM_INFINITY, R0
	BEQ  done
	MOVD $M_ARENA_MAX, R0
	MOVD $1, R1
	BL   libc_mallopt(SB)

done:
	JMP _rt0_arm64_linux(SB)

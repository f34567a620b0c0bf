#include "textflag.h"

// SDOT Vsum.4S, Vvalues.16B, V0.16B, which the assembler has no name for.
#define SDOT(values, sum) WORD $(0x4E809400 | (values<<5) | sum)

// Advances sixteen rows, whose sums are in four registers, by four columns.
#define ADVANCE(a, b, c, d) \
	VLD1.P 64(R2), [V4.B16, V5.B16, V6.B16, V7.B16]; \
	SDOT(4, a); \
	SDOT(5, b); \
	SDOT(6, c); \
	SDOT(7, d)

#define CLEAR(a, b, c, d) \
	VMOVI $0, a.B16; \
	VMOVI $0, b.B16; \
	VMOVI $0, c.B16; \
	VMOVI $0, d.B16

// func dotNEON(out *sums, input, values *int8, columns int)
TEXT ·dotNEON(SB), NOSPLIT, $0-32
	MOVD out+0(FP), R0
	MOVD input+8(FP), R1
	MOVD values+16(FP), R2
	MOVD columns+24(FP), R3
	CLEAR(V16, V17, V18, V19)
	CLEAR(V20, V21, V22, V23)
	CLEAR(V24, V25, V26, V27)
	CLEAR(V28, V29, V30, V31)

group:
	VLD1R.P 4(R1), [V0.S4]
	ADVANCE(16, 17, 18, 19)
	ADVANCE(20, 21, 22, 23)
	ADVANCE(24, 25, 26, 27)
	ADVANCE(28, 29, 30, 31)
	SUBS $4, R3
	BNE  group

	VST1.P [V16.S4, V17.S4, V18.S4, V19.S4], 64(R0)
	VST1.P [V20.S4, V21.S4, V22.S4, V23.S4], 64(R0)
	VST1.P [V24.S4, V25.S4, V26.S4, V27.S4], 64(R0)
	VST1.P [V28.S4, V29.S4, V30.S4, V31.S4], 64(R0)
	RET

#include "textflag.h"

// Each function here mirrors its portable form in floats.go, step for step.
// AX is the position in the vector and CX its length.

DATA constants<>+0(SB)/4, $-60.0
DATA constants<>+4(SB)/4, $60.0
DATA constants<>+8(SB)/4, $12582912.0
DATA constants<>+12(SB)/4, $0.05517167
DATA constants<>+16(SB)/4, $0.24261113
DATA constants<>+20(SB)/4, $0.69326097
DATA constants<>+24(SB)/4, $0.99992806
DATA constants<>+28(SB)/4, $-2.3022082
DATA constants<>+32(SB)/4, $-0.10294324
DATA constants<>+36(SB)/4, $1.0
GLOBL constants<>(SB), RODATA|NOPTR, $40

#define LOAD_EXP2_CONSTANTS \
	VBROADCASTSS constants<>+0(SB), Y8;   \
	VBROADCASTSS constants<>+4(SB), Y9;   \
	VBROADCASTSS constants<>+8(SB), Y10;  \
	VBROADCASTSS constants<>+12(SB), Y11; \
	VBROADCASTSS constants<>+16(SB), Y12; \
	VBROADCASTSS constants<>+20(SB), Y13; \
	VBROADCASTSS constants<>+24(SB), Y14

// Y0 = 2^Y0, using Y1 and Y2.
#define EXP2 \
	VMAXPS Y8, Y0, Y0;  \
	VMINPS Y9, Y0, Y0;  \
	VADDPS Y10, Y0, Y1; \
	VSUBPS Y10, Y1, Y2; \
	VSUBPS Y2, Y0, Y2;  \
	VMULPS Y11, Y2, Y0; \
	VADDPS Y12, Y0, Y0; \
	VMULPS Y2, Y0, Y0;  \
	VADDPS Y13, Y0, Y0; \
	VMULPS Y2, Y0, Y0;  \
	VADDPS Y14, Y0, Y0; \
	VPSLLD $23, Y1, Y1; \
	VPADDD Y1, Y0, Y0

// Folds the lanes of a register into its lowest with op, using X1.
#define FOLD(op, wide, narrow) \
	VEXTRACTF128 $1, wide, X1;       \
	op           X1, narrow, narrow; \
	VMOVHLPS     narrow, narrow, X1; \
	op           X1, narrow, narrow; \
	VMOVSHDUP    narrow, X1;         \
	op           X1, narrow, narrow

#define REPEAT(step, label) \
	ADDQ $step, AX; \
	CMPQ AX, CX;    \
	JLT  label

// func maxAbsAVX2(values []float32) float32
TEXT ·maxAbsAVX2(SB), NOSPLIT, $0-28
	MOVQ     values_base+0(FP), SI
	MOVQ     values_len+8(FP), CX
	XORQ     AX, AX
	VPXOR    Y0, Y0, Y0
	VPCMPEQD Y3, Y3, Y3
	VPSRLD   $1, Y3, Y3

next:
	VPAND   (SI)(AX*4), Y3, Y1
	VPAND   32(SI)(AX*4), Y3, Y2
	VPMAXUD Y2, Y1, Y1
	VPMAXUD Y1, Y0, Y0
	REPEAT(16, next)
	FOLD(VPMAXUD, Y0, X0)
	VMOVSS X0, ret+24(FP)
	VZEROUPPER
	RET

// func roundAVX2(out []int8, values []float32, factor float32)
TEXT ·roundAVX2(SB), NOSPLIT, $0-52
	MOVQ         out_base+0(FP), DI
	MOVQ         values_base+24(FP), SI
	MOVQ         values_len+32(FP), CX
	VBROADCASTSS factor+48(FP), Y3
	XORQ         AX, AX

next:
	VMULPS       (SI)(AX*4), Y3, Y0
	VMULPS       32(SI)(AX*4), Y3, Y1
	VCVTPS2DQ    Y0, Y0
	VCVTPS2DQ    Y1, Y1
	VPACKSSDW    Y1, Y0, Y0
	VEXTRACTI128 $1, Y0, X1
	VPACKSSWB    X1, X0, X0
	VPSHUFD      $0xD8, X0, X0
	VMOVDQU      X0, (DI)(AX*1)
	REPEAT(16, next)
	VZEROUPPER
	RET

// func addMomentsAVX2(x, residual []float32) (sum, squares float32)
TEXT ·addMomentsAVX2(SB), NOSPLIT, $0-56
	MOVQ   x_base+0(FP), DI
	MOVQ   x_len+8(FP), CX
	MOVQ   residual_base+24(FP), SI
	XORQ   AX, AX
	VXORPS Y2, Y2, Y2
	VXORPS Y3, Y3, Y3

next:
	VMOVUPS (DI)(AX*4), Y0
	VADDPS  (SI)(AX*4), Y0, Y0
	VMOVUPS Y0, (DI)(AX*4)
	VADDPS  Y0, Y2, Y2
	VMULPS  Y0, Y0, Y0
	VADDPS  Y0, Y3, Y3
	REPEAT(8, next)
	FOLD(VADDPS, Y2, X2)
	FOLD(VADDPS, Y3, X3)
	VMOVSS X2, sum+48(FP)
	VMOVSS X3, squares+52(FP)
	VZEROUPPER
	RET

// func normalizeAVX2(x, gain, bias []float32, mean, factor float32)
TEXT ·normalizeAVX2(SB), NOSPLIT, $0-80
	MOVQ         x_base+0(FP), DI
	MOVQ         x_len+8(FP), CX
	MOVQ         gain_base+24(FP), SI
	MOVQ         bias_base+48(FP), DX
	VBROADCASTSS mean+72(FP), Y2
	VBROADCASTSS factor+76(FP), Y3
	XORQ         AX, AX

next:
	VMOVUPS (DI)(AX*4), Y0
	VSUBPS  Y2, Y0, Y0
	VMULPS  Y3, Y0, Y0
	VMULPS  (SI)(AX*4), Y0, Y0
	VADDPS  (DX)(AX*4), Y0, Y0
	VMOVUPS Y0, (DI)(AX*4)
	REPEAT(8, next)
	VZEROUPPER
	RET

// func powersAVX2(x []float32) float32
TEXT ·powersAVX2(SB), NOSPLIT, $0-28
	MOVQ    x_base+0(FP), DI
	MOVQ    x_len+8(FP), CX
	XORQ    AX, AX
	VMOVUPS (DI), Y3

largest:
	VMAXPS (DI)(AX*4), Y3, Y3
	REPEAT(8, largest)
	FOLD(VMAXPS, Y3, X3)
	VBROADCASTSS X3, Y3
	LOAD_EXP2_CONSTANTS
	VXORPS Y4, Y4, Y4
	XORQ   AX, AX

next:
	VMOVUPS (DI)(AX*4), Y0
	VSUBPS  Y3, Y0, Y0
	EXP2
	VMOVUPS Y0, (DI)(AX*4)
	VADDPS  Y0, Y4, Y4
	REPEAT(8, next)
	FOLD(VADDPS, Y4, X4)
	VMOVSS X4, ret+24(FP)
	VZEROUPPER
	RET

#define ADD_WEIGHTED(at, sum) \
	VMULPS at(DX), Y4, Y5; \
	VADDPS Y5, sum, sum

#define STORE_SCALED(sum, at) \
	VMULPS  Y4, sum, sum; \
	VMOVUPS sum, at(DI)

// func mixAVX2(out *[32]float32, weights, rows []float32, stride int, scale float32)
TEXT ·mixAVX2(SB), NOSPLIT, $0-68
	MOVQ   out+0(FP), DI
	MOVQ   weights_base+8(FP), SI
	MOVQ   weights_len+16(FP), CX
	MOVQ   rows_base+32(FP), DX
	MOVQ   stride+56(FP), BX
	XORQ   AX, AX
	VXORPS Y0, Y0, Y0
	VXORPS Y1, Y1, Y1
	VXORPS Y2, Y2, Y2
	VXORPS Y3, Y3, Y3

next:
	VBROADCASTSS (SI)(AX*4), Y4
	ADD_WEIGHTED(0, Y0)
	ADD_WEIGHTED(32, Y1)
	ADD_WEIGHTED(64, Y2)
	ADD_WEIGHTED(96, Y3)
	LEAQ (DX)(BX*4), DX
	REPEAT(1, next)
	VBROADCASTSS scale+64(FP), Y4
	STORE_SCALED(Y0, 0)
	STORE_SCALED(Y1, 32)
	STORE_SCALED(Y2, 64)
	STORE_SCALED(Y3, 96)
	VZEROUPPER
	RET

// func geluAVX2(x []float32)
TEXT ·geluAVX2(SB), NOSPLIT, $0-24
	MOVQ x_base+0(FP), DI
	MOVQ x_len+8(FP), CX
	XORQ AX, AX
	LOAD_EXP2_CONSTANTS
	VBROADCASTSS constants<>+28(SB), Y5
	VBROADCASTSS constants<>+32(SB), Y6
	VBROADCASTSS constants<>+36(SB), Y7

next:
	VMOVUPS (DI)(AX*4), Y3
	VMULPS  Y3, Y3, Y0
	VMULPS  Y6, Y0, Y0
	VADDPS  Y5, Y0, Y0
	VMULPS  Y3, Y0, Y0
	EXP2
	VADDPS  Y7, Y0, Y0
	VDIVPS  Y0, Y3, Y0
	VMOVUPS Y0, (DI)(AX*4)
	REPEAT(8, next)
	VZEROUPPER
	RET

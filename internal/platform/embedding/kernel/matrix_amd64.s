#include "textflag.h"

// The dot products keep out in DI, the input in SI, the panel in DX and the
// columns left in CX. A pass of each loop takes four columns of all 64 rows.

#define LOAD4(from, a, b, c, d) \
	VMOVDQU32 (from), a;    \
	VMOVDQU32 64(from), b;  \
	VMOVDQU32 128(from), c; \
	VMOVDQU32 192(from), d

#define STORE4(a, b, c, d) \
	VMOVDQU32 a, (DI);    \
	VMOVDQU32 b, 64(DI);  \
	VMOVDQU32 c, 128(DI); \
	VMOVDQU32 d, 192(DI); \
	ADDQ      $256, DI

// A scan waits on memory, and the processor's own prefetching stops at each page.
#define PREFETCH \
	PREFETCHT0 3072(DX); \
	PREFETCHT0 3136(DX); \
	PREFETCHT0 3200(DX); \
	PREFETCHT0 3264(DX)

// VNNI wants one side unsigned, so the input gains 128 (Z5 holds the sign
// bits) and the sums start from the panel's offsets.
#define ADVANCE_VNNI(input, a, b, c, d) \
	VPXORD.BCST input, Z5, Z4; \
	VPDPBUSD    Z0, Z4, a;     \
	VPDPBUSD    Z1, Z4, b;     \
	VPDPBUSD    Z2, Z4, c;     \
	VPDPBUSD    Z3, Z4, d

// func dotTileVNNI(out *sums, inputs, values *int8, columns int, offsets *[64]int32, ahead *int8)
TEXT ·dotTileVNNI(SB), NOSPLIT, $0-48
	MOVQ         ahead+40(FP), R10
	MOVQ         out+0(FP), DI
	MOVQ         inputs+8(FP), SI
	MOVQ         values+16(FP), DX
	MOVQ         columns+24(FP), CX
	MOVQ         offsets+32(FP), BX
	MOVQ         CX, R8
	LEAQ         (CX)(CX*2), R9
	MOVL         $0x80808080, AX
	VPBROADCASTD AX, Z5
	LOAD4(BX, Z16, Z17, Z18, Z19)
	LOAD4(BX, Z20, Z21, Z22, Z23)
	LOAD4(BX, Z24, Z25, Z26, Z27)
	LOAD4(BX, Z28, Z29, Z30, Z31)

group:
	PREFETCHT1 (R10)
	PREFETCHT1 64(R10)
	ADDQ       $128, R10
	LOAD4(DX, Z0, Z1, Z2, Z3)
	ADVANCE_VNNI((SI), Z16, Z17, Z18, Z19)
	ADVANCE_VNNI((SI)(R8*1), Z20, Z21, Z22, Z23)
	ADVANCE_VNNI((SI)(R8*2), Z24, Z25, Z26, Z27)
	ADVANCE_VNNI((SI)(R9*1), Z28, Z29, Z30, Z31)
	ADDQ $4, SI
	ADDQ $256, DX
	SUBQ $4, CX
	JNZ  group

	STORE4(Z16, Z17, Z18, Z19)
	STORE4(Z20, Z21, Z22, Z23)
	STORE4(Z24, Z25, Z26, Z27)
	STORE4(Z28, Z29, Z30, Z31)
	VZEROUPPER
	RET

// func dotVNNI(out *sums, input, values *int8, columns int, offsets *[64]int32)
TEXT ·dotVNNI(SB), NOSPLIT, $0-40
	MOVQ         out+0(FP), DI
	MOVQ         input+8(FP), SI
	MOVQ         values+16(FP), DX
	MOVQ         columns+24(FP), CX
	MOVQ         offsets+32(FP), BX
	MOVL         $0x80808080, AX
	VPBROADCASTD AX, Z5
	LOAD4(BX, Z16, Z17, Z18, Z19)

group:
	PREFETCH
	LOAD4(DX, Z0, Z1, Z2, Z3)
	ADVANCE_VNNI((SI), Z16, Z17, Z18, Z19)
	ADDQ $4, SI
	ADDQ $256, DX
	SUBQ $4, CX
	JNZ  group

	STORE4(Z16, Z17, Z18, Z19)
	VZEROUPPER
	RET

// AVX2 multiplies the input's magnitudes (Y9) by the values with the input's
// signs (Y8). Two such products fit sixteen bits, so nothing saturates.
#define ADVANCE_AVX2(at, sum) \
	VMOVDQU    at(DX), Y11;   \
	VPSIGNB    Y8, Y11, Y11;  \
	VPMADDUBSW Y11, Y9, Y11;  \
	VPMADDWD   Y10, Y11, Y11; \
	VPADDD     Y11, sum, sum

// func dotAVX2(out *sums, input, values *int8, columns int)
TEXT ·dotAVX2(SB), NOSPLIT, $0-32
	MOVQ out+0(FP), DI
	MOVQ input+8(FP), SI
	MOVQ values+16(FP), DX
	MOVQ columns+24(FP), CX
	VZEROALL
	VPCMPEQW Y10, Y10, Y10
	VPSRLW   $15, Y10, Y10

group:
	PREFETCH
	VPBROADCASTD (SI), Y8
	VPABSB       Y8, Y9
	ADVANCE_AVX2(0, Y0)
	ADVANCE_AVX2(32, Y1)
	ADVANCE_AVX2(64, Y2)
	ADVANCE_AVX2(96, Y3)
	ADVANCE_AVX2(128, Y4)
	ADVANCE_AVX2(160, Y5)
	ADVANCE_AVX2(192, Y6)
	ADVANCE_AVX2(224, Y7)
	ADDQ $4, SI
	ADDQ $256, DX
	SUBQ $4, CX
	JNZ  group

	VMOVDQU Y0, (DI)
	VMOVDQU Y1, 32(DI)
	VMOVDQU Y2, 64(DI)
	VMOVDQU Y3, 96(DI)
	VMOVDQU Y4, 128(DI)
	VMOVDQU Y5, 160(DI)
	VMOVDQU Y6, 192(DI)
	VMOVDQU Y7, 224(DI)
	VZEROUPPER
	RET

// func rescaleAVX2(out *[64]float32, total *sums, scales, biases *[64]float32, scale float32)
TEXT ·rescaleAVX2(SB), NOSPLIT, $0-36
	MOVQ         out+0(FP), DI
	MOVQ         total+8(FP), SI
	MOVQ         scales+16(FP), DX
	MOVQ         biases+24(FP), BX
	VBROADCASTSS scale+32(FP), Y1
	XORQ         AX, AX

next:
	VCVTDQ2PS (SI)(AX*4), Y0
	VMULPS    (DX)(AX*4), Y0, Y0
	VMULPS    Y1, Y0, Y0
	VADDPS    (BX)(AX*4), Y0, Y0
	VMOVUPS   Y0, (DI)(AX*4)
	ADDQ      $8, AX
	CMPQ      AX, $64
	JLT       next
	VZEROUPPER
	RET

// One cell in one register, with ARMv8's AES. cell_amd64.h says what each function does.
#include <arm_neon.h>

#include "cipher.h"

typedef uint8x16_t cell;
#define HELD(value) "+w"(value)
#define INLINE static inline __attribute__((always_inline, target(TARGET)))

INLINE cell cell_load(const uint8_t *p) { return vld1q_u8(p); }
INLINE void cell_store(uint8_t *p, cell x) { vst1q_u8(p, x); }
INLINE cell cell_number(uint64_t n) { return (cell)(uint64x2_t){n, 0}; }
INLINE cell cell_words(uint32_t word) { return (cell)vdupq_n_u32(word); }
INLINE bool cell_is_zero(cell x) { return vmaxvq_u32((uint32x4_t)x) == 0; }
INLINE cell cell_min(cell x, cell y) { return (cell)vminq_u32((uint32x4_t)x, (uint32x4_t)y); }

INLINE cell cell_first(enum direction d, cell x, cell key) { return d == ENCRYPT ? vaeseq_u8(x, key) : vaesdq_u8(x, key); }
INLINE cell cell_round(enum direction d, cell x, cell key) { return cell_first(d, d == ENCRYPT ? vaesmcq_u8(x) : vaesimcq_u8(x), key); }
INLINE cell cell_last(enum direction d, cell x, cell key) { return (void)d, x ^ key; }
INLINE cell cell_unmix(cell key) { return vaesimcq_u8(key); }

INLINE cell cell_substitute(cell x, bool rotate)
{
	return vaeseq_u8(vqtbl1q_u8(x, cell_words(rotate ? 0x0c0f0e0d : 0x0f0e0d0c)), cell_words(0));
}

INLINE cell cell_accumulate(cell x)
{
	x ^= vextq_u8(cell_words(0), x, 12);
	return x ^ vextq_u8(cell_words(0), x, 8);
}

INLINE cell cell_double(cell t)
{
	int64x2_t carries = vshrq_n_s64((int64x2_t)vextq_u8(t, t, 8), 63) & (int64x2_t){0x87, 1};
	return (cell)vshlq_n_u64((uint64x2_t)t, 1) ^ (cell)carries;
}

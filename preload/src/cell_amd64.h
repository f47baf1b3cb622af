// One cell in one register, with AES-NI.
#include <immintrin.h>

#include "cipher.h"

typedef __m128i cell;
#define HELD(value) "+x"(value) // in a vector register, for asm
#define INLINE static inline __attribute__((always_inline, target(TARGET)))

INLINE cell cell_load(const uint8_t *p) { return _mm_loadu_si128((const cell *)p); }
INLINE void cell_store(uint8_t *p, cell x) { _mm_storeu_si128((cell *)p, x); }
INLINE cell cell_number(uint64_t n) { return _mm_cvtsi64_si128((long long)n); }
INLINE cell cell_words(uint32_t word) { return _mm_set1_epi32((int)word); }
INLINE bool cell_is_zero(cell x) { return _mm_testz_si128(x, x); }
INLINE cell cell_min(cell x, cell y) { return _mm_min_epu32(x, y); }

INLINE cell cell_first(enum direction d, cell x, cell key) { return (void)d, x ^ key; }
INLINE cell cell_round(enum direction d, cell x, cell key)
{
	return d == ENCRYPT ? _mm_aesenc_si128(x, key) : _mm_aesdec_si128(x, key);
}
INLINE cell cell_last(enum direction d, cell x, cell key)
{
	return d == ENCRYPT ? _mm_aesenclast_si128(x, key) : _mm_aesdeclast_si128(x, key);
}
INLINE cell cell_unmix(cell key) { return _mm_aesimc_si128(key); }

// cell_substitute puts x's last word, rotated or not, through the S-box, in all four words.
INLINE cell cell_substitute(cell x, bool rotate)
{
	return _mm_aesenclast_si128(_mm_shuffle_epi8(x, cell_words(rotate ? 0x0c0f0e0d : 0x0f0e0d0c)), _mm_setzero_si128());
}

// cell_accumulate makes each word the sum of those up to it.
INLINE cell cell_accumulate(cell x)
{
	x ^= _mm_slli_si128(x, 4);
	return x ^ _mm_slli_si128(x, 8);
}

// cell_double gives the next cell's tweak.
INLINE cell cell_double(cell t)
{
	cell carries = _mm_srai_epi32(_mm_shuffle_epi32(t, 0x13), 31) & _mm_set_epi64x(1, 0x87);
	return _mm_add_epi64(t, t) ^ carries;
}

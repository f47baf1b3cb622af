// Two cells in each 256-bit register.
#define ENGINE xts_vaes
#define TARGET "aes,pclmul,avx2,vaes,vpclmulqdq"

#include "cell_amd64.h"

enum { LANES = 2 };
typedef __m256i vector;

INLINE vector vector_load(const uint8_t *p) { return _mm256_loadu_si256((const vector *)p); }
INLINE void vector_store(uint8_t *p, vector x) { _mm256_storeu_si256((vector *)p, x); }
INLINE vector vector_min(vector x, vector y) { return _mm256_min_epu32(x, y); }
INLINE vector vector_repeat(cell x) { return _mm256_broadcastsi128_si256(x); }
INLINE vector vector_tweaks(cell first) { return _mm256_set_m128i(cell_double(first), first); }
INLINE cell vector_start(vector x) { return _mm256_castsi256_si128(x); }
INLINE bool vector_has_zero(vector x) { return cell_is_zero(cell_min(vector_start(x), _mm256_extracti128_si256(x, 1))); }

INLINE vector vector_first(enum direction d, vector x, vector key) { return (void)d, x ^ key; }
INLINE vector vector_round(enum direction d, vector x, vector key)
{
	return d == ENCRYPT ? _mm256_aesenc_epi128(x, key) : _mm256_aesdec_epi128(x, key);
}
INLINE vector vector_last(enum direction d, vector x, vector key)
{
	return d == ENCRYPT ? _mm256_aesenclast_epi128(x, key) : _mm256_aesdeclast_epi128(x, key);
}

// vector_advance moves two tweaks on by a group, which is 16 doublings.
INLINE vector vector_advance(vector previous, vector old)
{
	(void)previous;
	return _mm256_bslli_epi128(old, 2) ^ _mm256_clmulepi64_epi128(_mm256_bsrli_epi128(old, 14), _mm256_set1_epi64x(0x87), 0);
}

#include "xts.h"

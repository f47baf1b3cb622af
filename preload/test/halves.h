// Lets the VAES engine run on a processor with AVX2 alone: each of its five
// 256-bit instructions becomes two of 128 bits. qemu 7.2 gets them wrong.
#include <immintrin.h>

#define HAS_VAES 1

#define HALVES(operation, x, y, ...)                                                                                              \
	_mm256_set_m128i(operation(_mm256_extracti128_si256(x, 1), _mm256_extracti128_si256(y, 1), ##__VA_ARGS__),                \
			 operation(_mm256_castsi256_si128(x), _mm256_castsi256_si128(y), ##__VA_ARGS__))

#define _mm256_aesenc_epi128(x, y) HALVES(_mm_aesenc_si128, x, y)
#define _mm256_aesdec_epi128(x, y) HALVES(_mm_aesdec_si128, x, y)
#define _mm256_aesenclast_epi128(x, y) HALVES(_mm_aesenclast_si128, x, y)
#define _mm256_aesdeclast_epi128(x, y) HALVES(_mm_aesdeclast_si128, x, y)
#define _mm256_clmulepi64_epi128(x, y, which) HALVES(_mm_clmulepi64_si128, x, y, which)

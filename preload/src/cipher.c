#include "cipher.h"

#include <string.h>

static engine *chosen;

#if defined(__x86_64__)
#include <cpuid.h>

#ifndef HAS_VAES
static bool has_vaes(void)
{
	unsigned a, b, c, d;
	return __get_cpuid_count(7, 0, &a, &b, &c, &d) && (c & bit_VAES) && (c & bit_VPCLMULQDQ);
}
#define HAS_VAES has_vaes()
#endif

const char *cipher_start(void)
{
	__builtin_cpu_init();
	if (!__builtin_cpu_supports("aes") || !__builtin_cpu_supports("sse4.1"))
		return NULL;
	bool vaes = __builtin_cpu_supports("avx2") && HAS_VAES;
	chosen = vaes ? xts_vaes : xts_aesni;
	return vaes ? "vaes" : "aes-ni";
}
#elif defined(__aarch64__)
#include <sys/auxv.h>

const char *cipher_start(void)
{
	chosen = xts_armv8;
	return getauxval(AT_HWCAP) & HWCAP_AES ? "armv8-ce" : NULL;
}
#else
#error "the library is for amd64 and arm64"
#endif

// The build refuses a frame larger than this, less the 128 bytes that a leaf may use beyond it.
enum { LARGEST_FRAME = 1536 };

__attribute__((noinline)) static void wipe_stack(void)
{
	uint8_t frame[LARGEST_FRAME];
	explicit_bzero(frame, sizeof frame);
}

void cipher_run(const struct key *key, enum direction direction, struct run run)
{
	chosen(key, direction, run);
	wipe_stack();
	__asm__ volatile(""); // a tail call would wipe a different stretch
}

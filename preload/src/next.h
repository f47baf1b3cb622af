// Finding the function that a wrapper stands in front of.
#ifndef TDEFS_NEXT_H
#define TDEFS_NEXT_H

#include <dlfcn.h>
#include <errno.h>
#include <stdatomic.h>
#include <stddef.h>

// The version that glibc had before 2.34, and still has.
#if defined(__GLIBC__) && defined(__x86_64__)
__asm__(".symver dlsym,dlsym@GLIBC_2.2.5");
#elif defined(__GLIBC__)
__asm__(".symver dlsym,dlsym@GLIBC_2.17");
#endif

typedef void function(void);

static inline function *find_next(function *_Atomic *known, const char *name)
{
	if (!*known) {
		int saved = errno;
		*known = (function *)dlsym(RTLD_NEXT, name);
		errno = saved;
	}
	return *known;
}

// WRAP_LATE begins the definition of an exported function, in which NEXT(name) is the one that it hides.
// The name in C differs, so that it cannot clash with a header's macro or inline version.
#define WRAP_LATE(type, name, parameters)                                                                                         \
	__attribute__((unused)) static function *_Atomic next_##name;                                                             \
	__attribute__((visibility("default"))) type wrap_##name parameters __asm__(#name);                                        \
	type wrap_##name parameters

// A signal handler may not call dlsym, so libc's functions are found at the start.
#define WRAP(type, name, parameters)                                                                                              \
	static function *_Atomic next_##name;                                                                                     \
	__attribute__((constructor)) static void find_##name(void) { find_next(&next_##name, #name); }                            \
	WRAP_LATE(type, name, parameters)

#define NEXT(name) ((__typeof__(wrap_##name) *)find_next(&next_##name, #name))

// ALIAS exports a wrapper under the name that 32-bit history gave it too.
#define ALIAS(name, other) __attribute__((visibility("default"), alias(#name))) __typeof__(wrap_##name) alias_##other __asm__(#other)

#endif

// The calls that make and close descriptors. A lease ends with the program's
// descriptor, and gives way when the program needs its number.
#include <dirent.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/socket.h>

#include "lease.h"
#include "next.h"

enum { ONLY_ON_EXEC = 4, CLOSE_RANGE_CALL = 436 }; // CLOSE_RANGE_CLOEXEC, SYS_close_range

static bool forget(unsigned first, unsigned last)
{
	int saved = errno;
	bool gone = first > INT_MAX || lease_forget(first, last);
	errno = saved;
	return gone;
}

WRAP(int, close, (int fd))
{
	int saved = errno;
	if (lease_is_ours(fd)) {
		errno = EBADF; // the program never opened it
		return -1;
	}
	errno = saved;
	forget((unsigned)fd, (unsigned)fd);
	return NEXT(close)(fd);
}

WRAP(int, fclose, (FILE * stream))
{
	int saved = errno, fd = fileno(stream);
	errno = saved;
	forget((unsigned)fd, (unsigned)fd);
	return NEXT(fclose)(stream);
}

// An older libc lacks the next two, but a program may look for them and find these.

WRAP_LATE(int, close_range, (unsigned first, unsigned last, int flags))
{
	if (!(flags & ONLY_ON_EXEC))
		forget(first, last);
	return (int)syscall(CLOSE_RANGE_CALL, first, last, flags);
}

#ifdef __GLIBC__
WRAP_LATE(void, closefrom, (int first))
{
	first = first < 0 ? 0 : first;
	if (wrap_close_range((unsigned)first, UINT_MAX, 0) != 0 && NEXT(closefrom))
		NEXT(closefrom)(first);
}
#endif

static bool vacate(int fd, int number)
{
	if (fd == number || forget((unsigned)number, (unsigned)number))
		return true;
	errno = EBUSY;
	return false;
}

WRAP(int, dup2, (int fd, int number)) { return vacate(fd, number) ? NEXT(dup2)(fd, number) : -1; }
WRAP(int, dup3, (int fd, int number, int flags)) { return vacate(fd, number) ? NEXT(dup3)(fd, number, flags) : -1; }

// should_retry follows a failed call, and gives up the leases that may have been in its way.
static bool should_retry(int errno_before)
{
	if (errno != EMFILE)
		return false;
	bool freed = lease_make_room(INT_MAX);
	errno = freed ? errno_before : EMFILE;
	return freed;
}

#define RETRIED(failed, call)                                                                                                     \
	({                                                                                                                        \
		int before = errno;                                                                                               \
		__auto_type result = (call);                                                                                      \
		result == (failed) && should_retry(before) ? (call) : result;                                                     \
	})

// The mode is there only with some flags, but both ABIs let it be read regardless.
#define MODE_AFTER(flags)                                                                                                         \
	({                                                                                                                        \
		va_list list;                                                                                                     \
		va_start(list, flags);                                                                                            \
		mode_t given = va_arg(list, mode_t);                                                                              \
		va_end(list);                                                                                                     \
		given;                                                                                                            \
	})

WRAP(int, open, (const char *path, int flags, ...))
{
	mode_t mode = MODE_AFTER(flags);
	return lease_made(RETRIED(-1, NEXT(open)(path, flags, mode)));
}

WRAP(int, openat, (int directory, const char *path, int flags, ...))
{
	mode_t mode = MODE_AFTER(flags);
	return lease_made(RETRIED(-1, NEXT(openat)(directory, path, flags, mode)));
}

WRAP(int, dup, (int fd)) { return lease_made(RETRIED(-1, NEXT(dup)(fd))); }
WRAP(int, socket, (int domain, int type, int protocol)) { return lease_made(RETRIED(-1, NEXT(socket)(domain, type, protocol))); }
WRAP(int, accept, (int fd, void *address, socklen_t *length)) { return lease_made(RETRIED(-1, NEXT(accept)(fd, address, length))); }
WRAP(int, accept4, (int fd, void *address, socklen_t *length, int flags)) { return lease_made(RETRIED(-1, NEXT(accept4)(fd, address, length, flags))); }
WRAP(int, pipe, (int *fds)) { return RETRIED(-1, NEXT(pipe)(fds)); }
WRAP(int, pipe2, (int *fds, int flags)) { return RETRIED(-1, NEXT(pipe2)(fds, flags)); }
WRAP(FILE *, fopen, (const char *path, const char *mode)) { return RETRIED(NULL, NEXT(fopen)(path, mode)); }
WRAP(DIR *, opendir, (const char *path)) { return RETRIED(NULL, NEXT(opendir)(path)); }

ALIAS(open, open64);
ALIAS(openat, openat64);
ALIAS(fopen, fopen64);

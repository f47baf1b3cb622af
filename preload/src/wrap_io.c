// The calls that the library takes, and those that it must hear of first.
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>

#include "direct.h"
#include "lease.h"
#include "next.h"

enum { APPEND_FLAG = 0x10 }; // RWF_APPEND

static void withdraw(int fd, enum operation why)
{
	int saved = errno;
	lease_withdraw(fd, why);
	errno = saved;
}

WRAP(ssize_t, pread, (int fd, void *buffer, size_t length, off_t offset))
{
	ssize_t n = direct_read(fd, &(struct iovec){buffer, length}, 1, offset);
	return n != DECLINED ? n : NEXT(pread)(fd, buffer, length, offset);
}

WRAP(ssize_t, pwrite, (int fd, void *buffer, size_t length, off_t offset))
{
	ssize_t n = direct_write(fd, &(struct iovec){buffer, length}, 1, offset);
	return n != DECLINED ? n : NEXT(pwrite)(fd, buffer, length, offset);
}

WRAP(ssize_t, preadv, (int fd, const struct iovec *parts, int count, off_t offset))
{
	ssize_t n = direct_read(fd, parts, count, offset);
	return n != DECLINED ? n : NEXT(preadv)(fd, parts, count, offset);
}

WRAP(ssize_t, pwritev, (int fd, const struct iovec *parts, int count, off_t offset))
{
	ssize_t n = direct_write(fd, parts, count, offset);
	return n != DECLINED ? n : NEXT(pwritev)(fd, parts, count, offset);
}

WRAP_LATE(ssize_t, preadv2, (int fd, const struct iovec *parts, int count, off_t offset, int flags))
{
	ssize_t n = flags == 0 ? direct_read(fd, parts, count, offset) : DECLINED;
	return n != DECLINED ? n : syscall(SYS_preadv2, fd, parts, count, offset, 0L, flags);
}

WRAP_LATE(ssize_t, pwritev2, (int fd, const struct iovec *parts, int count, off_t offset, int flags))
{
	if (flags & APPEND_FLAG)
		withdraw(fd, WITHDRAW);
	ssize_t n = flags == 0 ? direct_write(fd, parts, count, offset) : DECLINED;
	return n != DECLINED ? n : syscall(SYS_pwritev2, fd, parts, count, offset, 0L, flags);
}

WRAP(off_t, lseek, (int fd, off_t offset, int whence))
{
	off_t size = whence == SEEK_END ? direct_size(fd) : DECLINED, target;
	if (size != DECLINED && !__builtin_add_overflow(size, offset, &target))
		return NEXT(lseek)(fd, target, SEEK_SET);
	return NEXT(lseek)(fd, offset, whence);
}

// A failed sync is repeated through the mount, so that the daemon knows of it too. It fails all the same.
static int sync_file(int fd, long call, int (*through_mount)(int))
{
	int failure = direct_sync(fd, call);
	if (failure == 0)
		return 0;
	int result = through_mount(fd);
	if (failure == DECLINED)
		return result;
	errno = failure;
	return -1;
}

WRAP(int, fsync, (int fd)) { return sync_file(fd, SYS_fsync, NEXT(fsync)); }
WRAP(int, fdatasync, (int fd)) { return sync_file(fd, SYS_fdatasync, NEXT(fdatasync)); }

WRAP(int, sync_file_range, (int fd, off_t offset, off_t length, unsigned flags))
{
	if (flags == SYNC_FILE_RANGE_WRITE && direct_start_writeback(fd, offset, length) == 0)
		return 0;
	return NEXT(sync_file_range)(fd, offset, length, flags);
}

WRAP(int, posix_fadvise, (int fd, off_t offset, off_t length, int advice))
{
	return direct_advise(fd, offset, length, advice) == 0 ? 0 : NEXT(posix_fadvise)(fd, offset, length, advice);
}

// The kernel carries out the rest by its own idea of the file's size, which a lease leaves behind.

WRAP(void *, mmap, (void *address, size_t length, int protection, int flags, int fd, off_t offset))
{
	if (!(flags & MAP_ANONYMOUS))
		withdraw(fd, MAP);
	// An allocator may call this before the library has started, and dlsym may allocate.
	if (!next_mmap)
		return (void *)syscall(SYS_mmap, address, length, protection, flags, fd, offset);
	return NEXT(mmap)(address, length, protection, flags, fd, offset);
}

WRAP(int, fcntl, (int fd, int command, ...))
{
	va_list list;
	va_start(list, command);
	long argument = va_arg(list, long);
	va_end(list);
	if (command == F_SETFL && (argument & (O_APPEND | O_DIRECT)))
		withdraw(fd, WITHDRAW);
	int result = NEXT(fcntl)(fd, command, argument);
	return command == F_DUPFD || command == F_DUPFD_CLOEXEC ? lease_made(result) : result;
}

WRAP(FILE *, fdopen, (int fd, const char *mode))
{
	withdraw(fd, WITHDRAW); // a stream appends and seeks by calls that the library does not see
	return NEXT(fdopen)(fd, mode);
}

WRAP(ssize_t, sendfile, (int to, int from, off_t *offset, size_t length))
{
	withdraw(from, WITHDRAW);
	return NEXT(sendfile)(to, from, offset, length);
}

#define COPIES(name)                                                                                                              \
	WRAP(ssize_t, name, (int from, off_t *from_offset, int to, off_t *to_offset, size_t length, unsigned flags))              \
	{                                                                                                                         \
		withdraw(from, WITHDRAW);                                                                                         \
		return NEXT(name)(from, from_offset, to, to_offset, length, flags);                                               \
	}

COPIES(copy_file_range)
COPIES(splice)

// These are libaio's and liburing's. None has more than five arguments, each a word.
#define STARTS_ASYNCHRONOUS_IO(name)                                                                                              \
	WRAP_LATE(int, name, (long a, long b, long c, long d, long e))                                                            \
	{                                                                                                                         \
		int saved = errno;                                                                                                \
		lease_withdraw_all();                                                                                             \
		errno = saved;                                                                                                    \
		return NEXT(name) ? NEXT(name)(a, b, c, d, e) : -ENOSYS;                                                          \
	}

STARTS_ASYNCHRONOUS_IO(io_setup)
STARTS_ASYNCHRONOUS_IO(io_queue_init)
STARTS_ASYNCHRONOUS_IO(io_uring_queue_init)
STARTS_ASYNCHRONOUS_IO(io_uring_queue_init_params)
STARTS_ASYNCHRONOUS_IO(io_uring_queue_init_mem)

ALIAS(pread, pread64);
ALIAS(pwrite, pwrite64);
ALIAS(preadv, preadv64);
ALIAS(pwritev, pwritev64);
ALIAS(preadv2, preadv64v2);
ALIAS(pwritev2, pwritev64v2);
ALIAS(lseek, lseek64);
ALIAS(posix_fadvise, posix_fadvise64);
ALIAS(mmap, mmap64);
ALIAS(fcntl, fcntl64);
ALIAS(sendfile, sendfile64);

// Every call checks its lease again when it has finished. If the lease ended
// meanwhile, the daemon may not have seen the call, so it is repeated through the mount.
#include "direct.h"

#include <errno.h>
#include <sys/stat.h>

#include "span.h"

static void count_call(_Atomic uint64_t *calls, _Atomic uint64_t *bytes, ssize_t length)
{
	atomic_fetch_add_explicit(calls, 1, memory_order_relaxed);
	atomic_fetch_add_explicit(bytes, (uint64_t)length, memory_order_relaxed);
}

// sync_stored returns 0 or an errno. The kernel reports a failure once to each
// descriptor, so later syncs are left to the daemon, whose own has yet to hear of it.
static int sync_stored(struct lease *lease, long number)
{
	bool new_name = lease->shared->new_name;
	if (syscall(new_name ? SYS_fsync : number, lease->stored) != 0) {
		int failure = errno;
		lease_end(lease);
		return failure;
	}
	if (new_name && (lease->flags & O_ACCMODE) != O_RDONLY)
		lease->shared->new_name = 0;
	return 0;
}

// What a call needs from its start to its end.
struct call {
	int saved_errno;
	struct lease *lease;
};

static struct call begin(int fd, enum worth worth)
{
	int saved = errno;
	return (struct call){saved, lease_enter(fd, worth)};
}

static long finish(struct call call, long result)
{
	if (call.lease)
		lease_leave(call.lease);
	errno = call.saved_errno;
	return result;
}

ssize_t direct_read(int fd, const struct iovec *parts, int count, off_t offset)
{
	struct span span;
	if (!span_measure(&span, parts, count, offset))
		return DECLINED;
	struct call call = begin(fd, TRANSFER);
	ssize_t length = call.lease ? span_read(call.lease, span) : DECLINED;
	if (length == DECLINED || !lease_valid(call.lease))
		return finish(call, DECLINED);
	count_call(&lease_counters(call.lease)->reads, &lease_counters(call.lease)->bytes_read, length);
	return finish(call, length);
}

ssize_t direct_write(int fd, const struct iovec *parts, int count, off_t offset)
{
	struct span span;
	if (!span_measure(&span, parts, count, offset))
		return DECLINED;
	struct call call = begin(fd, TRANSFER);
	struct lease *lease = call.lease;
	if (!lease || !span_write(lease, span))
		return finish(call, DECLINED);
	int failure = (lease->flags & O_DSYNC) ? sync_stored(lease, (lease->flags & O_SYNC) == O_SYNC ? SYS_fsync : SYS_fdatasync) : 0;
	if (failure != 0) {
		// This tells the daemon. A repeated write could succeed: a server that has just taken over never hears of the failure.
		syscall(SYS_fdatasync, fd);
		call.saved_errno = failure;
		return finish(call, FAILED);
	}
	if (!lease_valid(lease))
		return finish(call, DECLINED);
	count_call(&lease_counters(lease)->writes, &lease_counters(lease)->bytes_written, span.end - span.start);
	return finish(call, span.end - span.start);
}

off_t direct_size(int fd)
{
	struct call call = begin(fd, SEEK);
	off_t size = call.lease ? call.lease->shared->size : DECLINED;
	if (call.lease && lease_valid(call.lease))
		return finish(call, size);
	// Others may extend the file. A stat returns the daemon's answer, where a seek
	// keeps the kernel's old size if another answer crosses its own.
	struct stat status;
	return finish(call, marked(fd) && syscall(SYS_fstat, fd, &status) == 0 && S_ISREG(status.st_mode) ? status.st_size : DECLINED);
}

int direct_sync(int fd, long number)
{
	struct call call = begin(fd, NOTHING);
	struct lease *lease = call.lease;
	if (!lease || !lease->shared->may_write || !marked(lease->stored))
		return (int)finish(call, DECLINED);
	int failure = sync_stored(lease, number);
	if (failure != 0)
		return (int)finish(call, failure);
	if (!lease_valid(lease) || !lease->shared->may_write)
		return (int)finish(call, DECLINED);
	atomic_fetch_add_explicit(&lease_counters(lease)->syncs, 1, memory_order_relaxed);
	return (int)finish(call, 0);
}

static bool plausible(off_t offset, off_t length) { return offset >= 0 && length >= 0 && offset <= INT64_MAX - HEADER - length; }

int direct_start_writeback(int fd, off_t offset, off_t length)
{
	struct call call = begin(fd, NOTHING);
	bool taken = call.lease && plausible(offset, length) &&
		     syscall(SYS_sync_file_range, call.lease->stored, HEADER + offset, length, SYNC_FILE_RANGE_WRITE) == 0;
	return (int)finish(call, taken ? 0 : DECLINED);
}

int direct_advise(int fd, off_t offset, off_t length, int advice)
{
	struct call call = begin(fd, advice == POSIX_FADV_WILLNEED ? TRANSFER : NOTHING);
	if (!plausible(offset, length))
		return (int)finish(call, DECLINED);
	if (call.lease)
		return (int)finish(call, syscall(SYS_fadvise64, call.lease->stored, HEADER + offset, length, advice) == 0 ? 0 : DECLINED);
	// The mount would fill a cache that no read uses, and the daemon would take that for a mapping.
	return (int)finish(call, advice == POSIX_FADV_WILLNEED && lease_is_leasable(fd) ? 0 : DECLINED);
}

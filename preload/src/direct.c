// Only the easy cases are taken: whole cells of a file that has its header and
// clean slack.
//
// A writer locks its range of the stored file. The lock belongs to the open file
// description, so it dies with its holder. A reader takes no lock. It compares
// counters before and after, and leaves the read to the daemon if a write was under way.
//
// Every call checks its lease again when it has finished. If the lease ended
// meanwhile, the daemon may not have seen the call, so it is repeated through the mount.
#include "direct.h"

#include <errno.h>
#include <limits.h>
#include <sched.h>
#include <string.h>
#include <sys/stat.h>

#include "cipher.h"
#include "lease.h"

// A span is the whole cells that one call covers.
struct span {
	const struct iovec *parts;
	int count;
	off_t start, end;
};

static bool measure(struct span *span, const struct iovec *parts, int count, off_t offset)
{
	const off_t largest_call = 1L << 30, largest_offset = 1L << 62;
	if (offset < 0 || offset > largest_offset || offset % CELL != 0 || count <= 0 || count > IOV_MAX)
		return false;
	*span = (struct span){parts, count, offset, offset};
	for (int i = 0; i < count; i++) {
		if (parts[i].iov_len > (size_t)largest_call || parts[i].iov_len % CELL != 0 || !parts[i].iov_base)
			return false;
		span->end += (off_t)parts[i].iov_len;
	}
	return span->end > offset && span->end - offset <= largest_call;
}

#define EACH_STRIPE(i, span)                                                                                                      \
	for (off_t n = (span).start / STRIPE_BYTES, last = n + STRIPES - 1, i; (i) = n % STRIPES, n <= last && n * STRIPE_BYTES < (span).end; n++)

static uint32_t begun(const struct shared *shared, struct span span)
{
	uint32_t sum = shared->turn;
	EACH_STRIPE(i, span) sum += shared->stripes[i].begun;
	return sum;
}

static uint32_t done(const struct shared *shared, struct span span)
{
	uint32_t sum = shared->turn & ~1U;
	EACH_STRIPE(i, span) sum += shared->stripes[i].done;
	return sum;
}

static void count_call(_Atomic uint64_t *calls, _Atomic uint64_t *bytes, ssize_t length)
{
	atomic_fetch_add_explicit(calls, 1, memory_order_relaxed);
	atomic_fetch_add_explicit(bytes, (uint64_t)length, memory_order_relaxed);
}

// A read is decrypted where it lands, so no two parts may share memory.
static bool overlaps(struct span span)
{
	for (const struct iovec *a = span.parts + 1; a < span.parts + span.count; a++)
		for (const struct iovec *b = span.parts; b < a; b++)
			if ((uintptr_t)a->iov_base - (uintptr_t)b->iov_base < b->iov_len || (uintptr_t)b->iov_base - (uintptr_t)a->iov_base < a->iov_len)
				return true;
	return false;
}

static ssize_t read_span(struct lease *lease, struct span span)
{
	const struct shared *shared = lease->shared;
	uint32_t before = done(shared, span);
	if ((lease->flags & O_ACCMODE) == O_WRONLY || begun(shared, span) != before)
		return DECLINED;
	off_t size = shared->size;
	ssize_t length = (span.end < size ? span.end : size) - span.start;
	if (length <= 0)
		length = 0;
	else if (length % CELL != 0 || (span.count > 1 && span.end > size))
		return DECLINED;
	else if (length != (span.count == 1 ? syscall(SYS_pread64, lease->stored, span.parts[0].iov_base, length, HEADER + span.start)
					    : syscall(SYS_preadv, lease->stored, span.parts, span.count, HEADER + span.start, 0L)))
		return DECLINED;
	atomic_thread_fence(memory_order_acquire);
	if (begun(shared, span) != before)
		return DECLINED;
	for (size_t at = 0, i = 0; at < (size_t)length; at += span.parts[i++].iov_len) {
		uint8_t *part = span.parts[i].iov_base;
		size_t part_length = span.count == 1 ? (size_t)length : span.parts[i].iov_len;
		cipher_run(lease->key, DECRYPT, (struct run){part, part, part_length, (uint64_t)span.start + at});
	}
	if (!lease_valid(lease))
		return DECLINED;
	count_call(&lease_counters(lease)->reads, &lease_counters(lease)->bytes_read, length);
	return length;
}

// store encrypts the span and writes it, a chunk at a time. A chunk that extends
// the file carries the trailer, so that the size is right after each.
static bool store(const struct lease *lease, struct span span, off_t size, uint8_t *buffer)
{
	const struct iovec *part = span.parts;
	size_t used = 0; // of the part
	for (off_t at = span.start; at < span.end;) {
		size_t filled = 0, room = CHUNK - (size_t)(at % BLOCK);
		while (filled < room && at + (off_t)filled < span.end) {
			size_t n = part->iov_len - used < room - filled ? part->iov_len - used : room - filled;
			cipher_run(lease->key, ENCRYPT, (struct run){buffer + filled, (const uint8_t *)part->iov_base + used, n, (uint64_t)at + filled});
			filled += n;
			if ((used += n) == part->iov_len)
				part++, used = 0;
		}
		size_t length = filled;
		if (at + (off_t)filled > size) {
			memset(buffer + filled, 0, TRAILER);
			length += TRAILER;
		}
		if (syscall(SYS_pwrite64, lease->stored, buffer, length, HEADER + at) != (long)length)
			return false;
		at += (off_t)filled;
	}
	return true;
}

static bool write_locked(const struct lease *lease, struct span span, bool grows, uint8_t *buffer)
{
	struct shared *shared = lease->shared;
	off_t size = shared->size;
	if (!lease_valid(lease) || !shared->may_write)
		return false;
	// Whoever else extends the file holds the lock on its end, so this flag is a dead holder's.
	if (span.end > size && (!grows || !shared->may_grow || atomic_exchange(&shared->growing, 1)))
		return false;
	EACH_STRIPE(i, span) shared->stripes[i].begun++;
	atomic_thread_fence(memory_order_release);
	bool stored = store(lease, span, size, buffer);
	// After a failure, growing stays set, and the daemon cuts the file back.
	if (stored && span.end > size) {
		shared->size = span.end;
		shared->growing = 0;
	}
	EACH_STRIPE(i, span) shared->stripes[i].done++;
	return stored && (span.end <= size || shared->may_grow);
}

// lock takes this process's turn and the range. A length of 0 reaches past the end.
static bool lock(struct lease *lease, off_t start, off_t length)
{
	struct flock range = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = HEADER + start, .l_len = length};
	for (int tries = 0; tries < 4; tries++) {
		if (!atomic_exchange(&lease->writing, true)) {
			if (syscall(SYS_fcntl, lease->stored, F_OFD_SETLK, &range) == 0)
				return true;
			lease->writing = false;
		}
		sched_yield();
	}
	return false;
}

static void unlock(struct lease *lease)
{
	// Unlocking the whole file needs no memory, so it cannot fail.
	syscall(SYS_fcntl, lease->stored, F_OFD_SETLK, &(struct flock){.l_type = F_UNLCK, .l_whence = SEEK_SET});
	lease->writing = false;
}

// touch reads each page of the source. It may be a mapping of this very file, whose
// first fault makes the daemon wait for the lock.
static void touch(struct span span)
{
	enum { SMALLEST_PAGE = 4096 };
	for (const struct iovec *part = span.parts; part < span.parts + span.count; part++) {
		const volatile uint8_t *bytes = part->iov_base;
		for (size_t at = 0; at < part->iov_len; at += SMALLEST_PAGE - (uintptr_t)(bytes + at) % SMALLEST_PAGE)
			(void)bytes[at];
	}
}

static bool write_span(struct lease *lease, struct span span)
{
	bool grows = span.end > lease->shared->size;
	if ((lease->flags & O_ACCMODE) == O_RDONLY || (lease->flags & O_DIRECT) || !lease->shared->may_write || (grows && !lease->shared->may_grow))
		return false;
	if (!marked(lease->stored)) {
		lease_end(lease);
		return false;
	}
	touch(span);
	// A handler that ran now could use the file through the mount, and wait for its own lock.
	uint64_t all_but_faults = ~(1UL << (SIGSEGV - 1) | 1UL << (SIGBUS - 1) | 1UL << (SIGSYS - 1)), mask;
	syscall(SYS_rt_sigprocmask, SIG_BLOCK, &all_but_faults, &mask, sizeof mask);
	uint8_t *buffer = buffer_take();
	bool written = buffer && lock(lease, span.start, grows ? 0 : span.end - span.start);
	if (written) {
		written = write_locked(lease, span, grows, buffer);
		unlock(lease);
	}
	if (buffer)
		buffer_give(buffer);
	syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, NULL, sizeof mask);
	return written;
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

static struct call begin(int fd, bool ask)
{
	int saved = errno;
	return (struct call){saved, lease_enter(fd, ask)};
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
	if (!measure(&span, parts, count, offset))
		return DECLINED;
	struct call call = begin(fd, true);
	return finish(call, call.lease && !overlaps(span) ? read_span(call.lease, span) : DECLINED);
}

ssize_t direct_write(int fd, const struct iovec *parts, int count, off_t offset)
{
	struct span span;
	if (!measure(&span, parts, count, offset))
		return DECLINED;
	struct call call = begin(fd, true);
	struct lease *lease = call.lease;
	if (!lease || !write_span(lease, span))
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
	struct call call = begin(fd, true);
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
	struct call call = begin(fd, false);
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
	struct call call = begin(fd, false);
	bool taken = call.lease && plausible(offset, length) &&
		     syscall(SYS_sync_file_range, call.lease->stored, HEADER + offset, length, SYNC_FILE_RANGE_WRITE) == 0;
	return (int)finish(call, taken ? 0 : DECLINED);
}

int direct_advise(int fd, off_t offset, off_t length, int advice)
{
	struct call call = begin(fd, advice == POSIX_FADV_WILLNEED);
	if (!plausible(offset, length))
		return (int)finish(call, DECLINED);
	if (call.lease)
		return (int)finish(call, syscall(SYS_fadvise64, call.lease->stored, HEADER + offset, length, advice) == 0 ? 0 : DECLINED);
	// The mount would fill a cache that no read uses, and the daemon would take that for a mapping.
	return (int)finish(call, advice == POSIX_FADV_WILLNEED && lease_is_leasable(fd) ? 0 : DECLINED);
}

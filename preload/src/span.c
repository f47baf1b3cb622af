// Only the easy cases are taken: whole cells of a file that has its header and
// clean slack.
//
// A writer locks its range of the stored file. The lock belongs to the open file
// description, so it dies with its holder. A reader takes no lock. It compares
// counters before and after, and leaves the read to the daemon if a write was under way.
#include "span.h"

#include <limits.h>
#include <sched.h>
#include <string.h>

#include "cipher.h"

bool span_measure(struct span *span, const struct iovec *parts, int count, off_t offset)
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

// A read is decrypted where it lands, so no two parts may share memory.
static bool overlaps(struct span span)
{
	for (const struct iovec *a = span.parts + 1; a < span.parts + span.count; a++)
		for (const struct iovec *b = span.parts; b < a; b++)
			if ((uintptr_t)a->iov_base - (uintptr_t)b->iov_base < b->iov_len || (uintptr_t)b->iov_base - (uintptr_t)a->iov_base < a->iov_len)
				return true;
	return false;
}

ssize_t span_read(const struct lease *lease, struct span span)
{
	const struct shared *shared = lease->shared;
	uint32_t before = done(shared, span);
	if ((lease->flags & O_ACCMODE) == O_WRONLY || overlaps(span) || begun(shared, span) != before)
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

// write_behind sends a stream on its way to the disk, which then works while the
// next part is encrypted. A window is as large as the kernel's largest folio.
static void write_behind(const struct lease *lease, struct span span)
{
	const off_t stream = 128 << 10, window = 2 << 20;
	off_t from = (HEADER + span.start) / window * window, to = (HEADER + span.end) / window * window;
	if (span.end - span.start >= stream && to > from)
		syscall(SYS_sync_file_range, lease->stored, from, to - from, SYNC_FILE_RANGE_WRITE); // leaves a failure to the next sync
}

bool span_write(struct lease *lease, struct span span)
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
	if (written)
		write_behind(lease, span);
	return written;
}

#include "lease.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "cipher.h"
#include "request.h"

enum {
	MAX_FDS = 4096, // descriptors past these go through the mount
	BUFFERS = 8,
	MAX_REFUSALS = 10, // each doubles the wait
};

// In lease.users. A lease is TAKEN from the request until its release, and can
// be entered while it is LIVE.
enum { TAKEN = 1 << 30, LIVE = 1 << 29 };

enum kind { UNKNOWN, ON_TDEFS, ELSEWHERE };

static struct lease leases[MAX_FDS];
static _Atomic int fds_seen;               // no lease from here on is in use
static _Atomic int lowest_own = INT_MAX;   // no lease's own descriptor is lower
static _Atomic int counted_leases;         // those that take up the program's descriptors
static _Atomic bool asking, asynchronous;
static pid_t owner; // a child of vfork shares this memory, but not the descriptors

// Kept out of core dumps, and zeroed in a child however it was forked.
static struct secrets {
	_Atomic bool busy[BUFFERS];
	struct key keys[MAX_FDS];
	_Alignas(4096) uint8_t buffers[BUFFERS][CHUNK + 4096];
} *secrets;

static void release(struct lease *lease)
{
	counted_leases -= lease->counted;
	request_release(lease);
	lease->users = 0;
}

static bool hold(struct lease *lease)
{
	uint32_t users = lease->users;
	while (users & LIVE)
		if (atomic_compare_exchange_weak(&lease->users, &users, users + 1))
			return true;
	return false;
}

void lease_leave(struct lease *lease)
{
	if (--lease->users == TAKEN)
		release(lease);
}

void lease_end(struct lease *lease)
{
	if (getpid() == owner)
		lease->users &= ~(uint32_t)LIVE;
}

static void drop(struct lease *lease)
{
	if (hold(lease)) {
		lease_end(lease);
		lease_leave(lease);
	}
}

// A child must not share a lease's descriptor: the lock would be the parent's too.
static void forked(void)
{
	owner = getpid();
	asking = false;
	for (int fd = 0; fd < fds_seen; fd++) {
		struct lease *lease = &leases[fd];
		drop(lease);
		if (lease->stored > 0 && marked(lease->stored)) { // another thread was using it
			syscall(SYS_close, lease->stored);
			lease->stored = 0;
		}
	}
}

__attribute__((constructor)) static void start(void)
{
	int saved = errno;
	if (cipher_start() && pthread_atfork(NULL, NULL, forked) == 0)
		owner = getpid();
	errno = saved;
}

static bool map_secrets(void)
{
	long area = syscall(SYS_mmap, NULL, sizeof *secrets, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1L, 0L);
	if (area == -1)
		return false;
	if (syscall(SYS_madvise, area, sizeof *secrets, MADV_DONTDUMP) != 0 || syscall(SYS_madvise, area, sizeof *secrets, MADV_WIPEONFORK) != 0) {
		syscall(SYS_munmap, area, sizeof *secrets);
		return false;
	}
	secrets = (struct secrets *)area;
	return true;
}

bool lease_valid(const struct lease *lease)
{
	return lease->key->length != 0 && !lease->shared->recalled && (lease->server->thread & THREAD_BITS);
}

struct counters *lease_counters(const struct lease *lease) { return &lease->counters[owner % SHARDS]; }

// sweep gives up every lease that has ended, so that the files which a re-key replaced are freed.
static void sweep(void)
{
	for (int fd = 0; fd < fds_seen; fd++) {
		struct lease *lease = &leases[fd];
		if (!hold(lease))
			continue;
		lease->recalls = lease->server->recalls;
		if (!lease_valid(lease))
			lease_end(lease);
		lease_leave(lease);
	}
}

// The kernel appends, and carries out asynchronous I/O, by its own idea of the size.
static bool may_pledge(int flags) { return !asynchronous && !(flags & (O_APPEND | O_DIRECT)); }

static void meet(struct lease *lease, int fd)
{
	for (int seen = fds_seen; seen <= fd;)
		atomic_compare_exchange_weak(&fds_seen, &seen, fd + 1);
	int flags = (int)syscall(SYS_fcntl, fd, F_GETFL);
	if (flags < 0)
		return;
	// One that is only read is mostly closed again soon, and can pledge when it asks.
	bool pledge = may_pledge(flags) && (flags & O_ACCMODE) != O_RDONLY;
	lease->refusals = 0;
	// A lease costs as much as a few calls through the mount, so a file that is opened for one read gets none.
	lease->wait = TRANSFER;
	lease->kind = pledge && request_tell(fd, PLEDGE) == ENOTTY ? ELSEWHERE : ON_TDEFS;
}

static void acquire(struct lease *lease, int fd)
{
	uint32_t none = 0;
	if (!(secrets || map_secrets()) || !atomic_compare_exchange_strong(&lease->users, &none, TAKEN + 1))
		return;
	lease->key = &secrets->keys[fd];
	lease->flags = (int)syscall(SYS_fcntl, fd, F_GETFL);
	lease->writing = false;
	int refusal = ENOTTY;
	if (!(lease->flags & O_APPEND))
		refusal = request_lease(fd, may_pledge(lease->flags) ? PLEDGE_AND_LEASE : LEASE, lease, counted_leases);
	counted_leases += lease->counted;
	if (refusal == 0) {
		if (lease->stored < lowest_own)
			lowest_own = lease->stored;
		lease->recalls = lease->server->recalls;
		lease->users |= LIVE;
	} else if (refusal == ENOTTY) {
		lease->kind = ELSEWHERE;
	}
	// A lease that is recalled again and again is asked for ever more rarely too.
	lease->wait = (uint16_t)((unsigned)TRANSFER << lease->refusals);
	lease->refusals += lease->refusals < MAX_REFUSALS;
	lease_leave(lease);
}

static void consider(struct lease *lease, int fd, enum worth worth)
{
	uint16_t wait = lease->wait;
	if (lease->kind == UNKNOWN) {
		meet(lease, fd);
	} else if (wait > 0) {
		lease->wait = (uint16_t)(wait > worth ? wait - worth : 0);
	} else if (getpid() == owner && !atomic_exchange(&asking, true)) {
		acquire(lease, fd);
		asking = false;
	}
}

struct lease *lease_enter(int fd, enum worth worth)
{
	if (fd < 0 || fd >= MAX_FDS || !owner)
		return NULL;
	struct lease *lease = &leases[fd];
	if (!hold(lease)) {
		if (worth == NOTHING || lease->kind == ELSEWHERE)
			return NULL;
		consider(lease, fd, worth);
		if (!hold(lease))
			return NULL;
	}
	if (lease->recalls != lease->server->recalls)
		sweep();
	if (!marked(fd)) {
		lease->kind = UNKNOWN;
		lease_end(lease);
	} else if (!lease_valid(lease)) {
		sweep();
	} else {
		return lease;
	}
	lease_leave(lease);
	return NULL;
}

bool lease_is_leasable(int fd) { return request_tell(fd, PROBE) == 0; }

bool lease_is_ours(int number)
{
	for (int fd = 0; number >= lowest_own && fd < fds_seen; fd++)
		if (leases[fd].stored == number)
			return marked(number);
	return false;
}

void lease_disown(int number)
{
	for (int fd = 0; number >= lowest_own && fd < fds_seen; fd++) {
		if (leases[fd].stored == number && getpid() == owner) {
			leases[fd].stored = -1;
			drop(&leases[fd]);
		}
	}
}

static bool within(int fd, unsigned first, unsigned last) { return fd > 0 && (unsigned)fd >= first && (unsigned)fd <= last; }

bool lease_forget(unsigned first, unsigned last)
{
	for (unsigned fd = first; fd <= last && fd < (unsigned)fds_seen; fd++) {
		drop(&leases[fd]);
		leases[fd].kind = UNKNOWN;
	}
	if (last < (unsigned)lowest_own || getpid() != owner)
		return true;
	bool gone = true;
	for (int fd = 0; fd < fds_seen; fd++) {
		struct lease *lease = &leases[fd];
		for (int tries = 0; tries < 1000 && (lease->users & TAKEN) && within(lease->stored, first, last); tries++) {
			drop(lease);
			if (lease->users & TAKEN)
				usleep(1000);
		}
		gone &= !within(lease->stored, first, last);
	}
	return gone;
}

bool lease_make_room(int number)
{
	struct rlimit limit;
	int before = counted_leases;
	if (before == 0 || getrlimit(RLIMIT_NOFILE, &limit) != 0)
		return false;
	for (int fd = fds_seen - 1; fd >= 0 && (rlim_t)number + (rlim_t)counted_leases + SPARE_FDS >= limit.rlim_cur; fd--)
		if (leases[fd].counted)
			drop(&leases[fd]);
	return counted_leases < before;
}

int lease_made(int fd)
{
	int saved = errno;
	if (fd >= 0) {
		lease_disown(fd);
		lease_forget((unsigned)fd, (unsigned)fd);
		lease_make_room(fd);
	}
	errno = saved;
	return fd;
}

void lease_withdraw(int fd, enum operation why)
{
	// The daemon recalls the lease, if there is one. The stat brings the kernel up to date.
	struct stat status;
	if (request_tell(fd, why) == 0)
		syscall(SYS_fstat, fd, &status);
}

void lease_withdraw_all(void)
{
	asynchronous = true;
	for (int fd = 0; fd < fds_seen; fd++)
		if (leases[fd].kind == ON_TDEFS || marked(fd)) // it may have pledged under another number
			lease_withdraw(fd, WITHDRAW);
}

uint8_t *buffer_take(void)
{
	for (int i = 0; i < BUFFERS; i++)
		if (!atomic_exchange(&secrets->busy[i], true))
			return secrets->buffers[i];
	return NULL;
}

void buffer_give(const uint8_t *buffer) { secrets->busy[(size_t)(buffer - secrets->buffers[0]) / sizeof secrets->buffers[0]] = false; }

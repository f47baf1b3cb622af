// The leases of this process, by the number of the program's descriptor.
//
// Nothing in the library waits, allocates from the heap or prints. Whatever is
// busy or doubtful goes through the mount, which is always right.
#ifndef TDEFS_LEASE_H
#define TDEFS_LEASE_H

#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "protocol.h"

struct lease {
	_Atomic uint32_t users; // with the flags in lease.c
	int stored;             // the stored file's descriptor
	int flags;              // of the program's descriptor
	_Atomic uint32_t recalls;
	_Atomic bool writing; // threads share the descriptor's lock, so they take turns here
	bool counted;         // whether stored takes a number that the program could use
	_Atomic uint8_t kind, refusals;
	_Atomic uint16_t wait; // the worth of the calls to let pass before asking
	struct key *key;
	struct shared *shared;
	const struct server *server;
	struct counters *counters;
};

// A descriptor can be closed and its number reused by calls that the library never
// sees. So a description that has pledged or has a lease carries a mark: the signal
// for asynchronous I/O, set to the default that 0 stands for. It is cheap to read.
static inline bool mark(int fd) { return syscall(SYS_fcntl, fd, F_SETSIG, SIGIO) == 0; }
static inline bool marked(int fd) { return syscall(SYS_fcntl, fd, F_GETSIG) == SIGIO; }

// How much a call counts towards asking for a lease. The kernel can often answer a seek itself.
enum worth { NOTHING = 0, SEEK = 1, TRANSFER = 12 };

// lease_enter returns fd's lease or NULL. Each lease that it returns needs a lease_leave.
struct lease *lease_enter(int fd, enum worth worth);
void lease_leave(struct lease *lease);
// lease_end gives a lease up, once its users have left.
void lease_end(struct lease *lease);
bool lease_valid(const struct lease *lease);
struct counters *lease_counters(const struct lease *lease);

// lease_is_leasable reports whether fd is on a mount that grants leases.
bool lease_is_leasable(int fd);
// lease_is_ours reports whether fd is a lease's own descriptor.
bool lease_is_ours(int fd);
// lease_disown is told of a number that the kernel has just given out. A lease that
// takes it for its own has lost its descriptor to an unseen close.
void lease_disown(int number);
// lease_made is told of the program's new descriptor, or -1, and returns it. It keeps errno.
int lease_made(int fd);
// lease_forget is told of descriptors that are being closed or replaced. It
// returns false if another thread still uses one that is a lease's own.
bool lease_forget(unsigned first, unsigned last);
// lease_make_room gives up leases until the program can have descriptors up to
// the given number. It reports whether it gave up any.
bool lease_make_room(int number);
// lease_withdraw precedes a call that needs the kernel to know the file's size.
void lease_withdraw(int fd, enum operation why);
// lease_withdraw_all is for a program that starts asynchronous I/O.
void lease_withdraw_all(void);

enum { CHUNK = 65536 };

// buffer_take returns room for CHUNK bytes of ciphertext and a trailer, or NULL.
uint8_t *buffer_take(void);
void buffer_give(const uint8_t *buffer);

#endif

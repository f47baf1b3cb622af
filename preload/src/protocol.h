// What the library and the daemon agree on. internal/lease/protocol.go and
// internal/cryptfile/shared.go hold the same layouts; any change to them needs
// a new PROTOCOL.
#ifndef TDEFS_PROTOCOL_H
#define TDEFS_PROTOCOL_H

#include <stdatomic.h>
#include <stdint.h>

#ifndef PROTOCOL
#define PROTOCOL 1
#endif

// The stored format, as in docs/format.md.
enum { CELL = 16, BLOCK = 8192, HEADER = 8192, TRAILER = 16 };

// A request is an ioctl on the open file, which is the proof of access.
enum operation {
	PROBE = 0, // does nothing
	// The pledge: this handle makes no call that trusts the kernel's idea of the
	// file's size. Leases may extend a file only if all of its handles say so.
	PLEDGE = 1,
	LEASE = 2,
	PLEDGE_AND_LEASE = 3,
	WITHDRAW = 4, // takes the pledge back for good
	MAP = 5,      // WITHDRAW, and the file is about to be mapped
};

struct request {
	uint32_t protocol;
	uint32_t operation;
	uint64_t network;    // the inode of the caller's network namespace
	uint8_t address[16]; // of its socket: "\0" ADDRESS_PREFIX, then these in hex
	uint8_t token[16];   // comes back in the grant
};

#define REQUEST_IOCTL 0x4030e5d7U // _IOW(0xe5, 0xd7, struct request)
#define ADDRESS_PREFIX "tdefs-lease/"

struct key {
	uint32_t length; // 32 or 64; 0 if there is none
	uint8_t bytes[64];
};

// A grant is a datagram, sent before the ioctl returns, with these descriptors.
enum { STORED_FD, SHARED_FD, SERVER_FD, COUNTERS_FD, GRANT_FDS };

struct grant {
	uint8_t token[16];
	struct key key;
};

enum { SHARED_BYTES = 4096, STRIPES = 256, STRIPE_BYTES = 32768, SHARDS = 64 };

// The state of one file, shared by the daemon and all holders.
struct shared {
	_Atomic uint32_t recalled;
	_Atomic uint32_t may_write; // the slack is clean
	_Atomic uint32_t may_grow;  // every handle has pledged
	_Atomic uint32_t turn;      // odd while the daemon changes the file
	_Atomic uint32_t growing;   // stays set if an extension did not finish
	_Atomic uint32_t new_name;  // only a full sync makes the file's name durable
	_Atomic int64_t size;
	// The two counts differ while a holder writes in the stripe.
	_Alignas(64) struct {
		_Atomic uint32_t begun, done;
	} stripes[STRIPES];
};

// The state of the daemon, which holders can only read.
struct server {
	_Atomic uint32_t thread;  // the kernel clears THREAD_BITS when the daemon dies
	_Atomic uint32_t recalls; // counts the times that holders should check all leases
};

#define THREAD_BITS 0x3fffffffU

// What holders have done, for the metrics. Each process adds to one of SHARDS.
struct counters {
	_Alignas(64) _Atomic uint64_t reads;
	_Atomic uint64_t writes, syncs, bytes_read, bytes_written;
};

_Static_assert(sizeof(struct request) == 48, "the ioctl's number holds its size");
_Static_assert(sizeof(struct shared) <= SHARED_BYTES, "one page");
_Static_assert(SHARDS * sizeof(struct counters) <= SHARED_BYTES, "one page");

#endif

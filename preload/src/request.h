// Asking the daemon, and making a place for what it sends.
#ifndef TDEFS_REQUEST_H
#define TDEFS_REQUEST_H

#include "lease.h"

// These return 0 or an errno. ENOTTY means that asking again is no use.
int request_tell(int fd, enum operation operation);
// request_lease fills in the lease. counted is how many others take up the program's descriptors.
int request_lease(int fd, enum operation operation, struct lease *lease, int counted);

// request_release undoes request_lease.
void request_release(struct lease *lease);

// The program keeps this many descriptors free for calls that the library does not see.
enum { SPARE_FDS = 24 };

#endif

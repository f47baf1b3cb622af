// Package keeper lets a mount outlive the process that serves it. It starts
// processes and passes descriptors between them, and knows nothing of FUSE or
// of what it holds. It writes nothing to a disk.
//
// A mount has two processes, joined by a socket, and each holds a copy of a set
// of named descriptors and values. The server does the work, through a Link. The
// keeper only holds. When one reads the end of the socket, the other is dead, so
// it starts a new one and sends it the set.
//
// In a reload the server starts its successor from another program, sends it
// the set, and waits until it is ready. It then passes on its end of the
// keeper's socket and exits. If the successor fails, the keeper starts the old
// program, as after any crash. Once it serves, the keeper executes the new one.
package keeper

// Version numbers all that passes from one program to another in a reload: the
// messages, the values, and the layout of the shared memory. A program takes
// over only from one with the same number.
const Version = 1

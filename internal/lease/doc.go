// Package lease is the daemon's side of the direct path. It lets a process that
// has loaded the library in preload/ read and write a stored file itself.
//
// The library asks with an ioctl on its open file, which proves its access. The
// answer is a datagram with that file's key and four descriptors:
//
//   - the stored file, with the same access as the open file;
//   - the file's shared state, through which package cryptfile and the holders
//     agree on the size and keep out of each other's writes;
//   - the daemon's state, which shows at once when the daemon has died;
//   - counters for the metrics.
//
// The kernel caches no content of these files, and no attributes while they are
// lent. It still keeps a size, and trusts it for appends, seeks to the end,
// mappings, splices and asynchronous I/O. So holders may extend a file only while
// each of its handles has pledged to leave none of those to the kernel, which is
// told the size before any other handle can.
//
// A file that is mapped is not lent at all.
//
// The package touches shared memory, the callers' sockets and, only to open
// them again, stored files.
package lease

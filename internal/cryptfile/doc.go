// Package cryptfile is one encrypted file over a backing file: its header, its
// size, its holes, and the order of writes that keeps synced bytes safe. It
// touches only the backing files that it is given, and knows no path.
//
// A write(2) on the mount reaches the disk like this:
//
//  1. The kernel checks access, copies the plaintext into its page cache, and at
//     once sends a write request to /dev/fuse.
//  2. A worker of package fusedev reads the request and calls package fusefs,
//     which finds the handle. Package tree gave the handle, when it was opened,
//     the one [File] that all handles of that inode share.
//  3. [Watcher.WriteAt] waits out a frozen backing file system, before it takes
//     any lock that a reader needs. An overwrite then locks only its range.
//  4. Any other write locks the file and prepares it. A new file's header, a
//     shorter size, and zeros over stale bytes past the end are each synced
//     first, since after a crash the data is only readable with them.
//  5. The data is encrypted in cells of 16 bytes. A cell that is written in part
//     is read back and merged.
//  6. One pwrite puts each 256 KiB into the backing file, with the trailer if
//     the file grows. A full disk shows here, as ENOSPC from the write.
//  7. O_DIRECT then waits for the device, and O_DSYNC for a sync. Otherwise the
//     reply goes out, and write-back starts after every 2 MiB.
//  8. The application's fsync becomes [Watcher.Sync], which syncs the backing
//     file and reports any failure that this handle has not heard of.
//
// docs/format.md gives the stored format.
package cryptfile

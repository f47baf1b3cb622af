// The calls that go straight to the stored file.
#ifndef TDEFS_DIRECT_H
#define TDEFS_DIRECT_H

#include <sys/types.h>
#include <sys/uio.h>

// Each function keeps errno. It returns DECLINED if the call must go through the
// mount, which is also how the program gets to hear of any error.
enum { DECLINED = -2, FAILED = -1 };

ssize_t direct_read(int fd, const struct iovec *parts, int count, off_t offset);
// direct_write returns FAILED, and sets errno, if the write had to be synced and that failed.
ssize_t direct_write(int fd, const struct iovec *parts, int count, off_t offset);
off_t direct_size(int fd);
// direct_sync returns 0, DECLINED, or the errno of a failure that must not be lost.
int direct_sync(int fd, long call);
int direct_start_writeback(int fd, off_t offset, off_t length);
int direct_advise(int fd, off_t offset, off_t length, int advice);

#endif

// Reading and writing whole cells of a leased file.
#ifndef TDEFS_SPAN_H
#define TDEFS_SPAN_H

#include "direct.h"
#include "lease.h"

// A span is the whole cells that one call covers.
struct span {
	const struct iovec *parts;
	int count;
	off_t start, end;
};

// span_measure reports whether a call covers whole cells only.
bool span_measure(struct span *span, const struct iovec *parts, int count, off_t offset);
// span_read returns the length or DECLINED.
ssize_t span_read(const struct lease *lease, struct span span);
// If span_write returns false, any part of the span may have been written.
bool span_write(struct lease *lease, struct span span);

#endif

#include "request.h"

#include <errno.h>
#include <stddef.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

// musl's headers lack struct statx. Here it is in 32-bit words.
enum { STATUS_WORDS = 64, STATUS_MODE = 7, STATUS_DEVICE_MAJOR = 34 };
enum { DONT_SYNC = 0x4000, WANT_TYPE = 1 };

static int send_request(int fd, struct request *request)
{
	// An unknown ioctl could mean something to a device. FUSE has major number 0.
	uint32_t status[STATUS_WORDS];
	if (syscall(SYS_statx, fd, "", AT_EMPTY_PATH | DONT_SYNC, WANT_TYPE, status) != 0 || !S_ISREG(status[STATUS_MODE]) || status[STATUS_DEVICE_MAJOR] != 0)
		return ENOTTY;
	bool needs_mark = (request->operation == PLEDGE || request->operation == LEASE || request->operation == PLEDGE_AND_LEASE) && !marked(fd);
	// A signal that the program chose for itself stays.
	if (needs_mark && (syscall(SYS_fcntl, fd, F_GETSIG) != 0 || !mark(fd)))
		return ENOTTY;
	request->protocol = PROTOCOL;
	if (syscall(SYS_ioctl, fd, REQUEST_IOCTL, request) == 0)
		return 0;
	int refusal = errno;
	if (needs_mark && refusal == ENOTTY)
		syscall(SYS_fcntl, fd, F_SETSIG, 0);
	return refusal == EAGAIN || refusal == EINTR ? EAGAIN : ENOTTY;
}

int request_tell(int fd, enum operation operation)
{
	return send_request(fd, &(struct request){.operation = operation});
}

// listen_for_grant returns a socket, and names it in the request. The name is
// abstract, so it needs no path that a container and the daemon both see.
static int listen_for_grant(struct request *request)
{
	struct stat network;
	if (syscall(SYS_getrandom, request->address, sizeof request->address, GRND_NONBLOCK) < 0 ||
	    syscall(SYS_getrandom, request->token, sizeof request->token, GRND_NONBLOCK) < 0)
		return -1;
	if (syscall(SYS_newfstatat, AT_FDCWD, "/proc/thread-self/ns/net", &network, 0) == 0)
		request->network = network.st_ino;
	struct sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = "\0" ADDRESS_PREFIX};
	size_t length = sizeof ADDRESS_PREFIX;
	for (size_t i = 0; i < sizeof request->address; i++) {
		address.sun_path[length++] = "0123456789abcdef"[request->address[i] >> 4];
		address.sun_path[length++] = "0123456789abcdef"[request->address[i] & 15];
	}
	int listener = (int)syscall(SYS_socket, AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (listener >= 0 && syscall(SYS_bind, listener, &address, offsetof(struct sockaddr_un, sun_path) + length) != 0) {
		syscall(SYS_close, listener);
		return -1;
	}
	return listener;
}

// place copies a descriptor to where the program will not miss it: above its
// limit if the hard limit has room, and otherwise at the top of its range.
static int place(int fd, int counted, bool *is_counted)
{
	enum { HIGH = 4096 }; // a larger number would make the kernel's table large
	struct rlimit limit, meanwhile;
	if (getrlimit(RLIMIT_NOFILE, &limit) != 0)
		return -1;
	if (limit.rlim_cur <= HIGH && limit.rlim_cur < limit.rlim_max &&
	    setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max}) == 0) {
		int copy = (int)syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, limit.rlim_cur);
		if (prlimit(0, RLIMIT_NOFILE, &limit, &meanwhile) == 0 && meanwhile.rlim_cur != limit.rlim_max)
			setrlimit(RLIMIT_NOFILE, &meanwhile); // another thread set it
		if (copy >= 0)
			return copy;
	}
	// fd was the lowest free number, so it tells how many the program has.
	if ((rlim_t)fd + (rlim_t)counted + (rlim_t)(2 * SPARE_FDS) >= limit.rlim_cur)
		return -1;
	*is_counted = true;
	int top = limit.rlim_cur < HIGH ? (int)limit.rlim_cur : HIGH;
	return (int)syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, top > counted ? top - counted - 1 : top);
}

static void *map(int fd, bool writable)
{
	long page = syscall(SYS_mmap, NULL, SHARED_BYTES, writable ? PROT_READ | PROT_WRITE : PROT_READ, MAP_SHARED, fd, 0L);
	return page == -1 ? NULL : (void *)page;
}

static bool accept_grant(struct lease *lease, const struct grant *grant, const int fds[], int counted)
{
	lease->shared = map(fds[SHARED_FD], (lease->flags & O_ACCMODE) != O_RDONLY);
	lease->server = map(fds[SERVER_FD], false);
	lease->counters = map(fds[COUNTERS_FD], true);
	int stored = place(fds[STORED_FD], counted, &lease->counted);
	if (stored <= 0)
		return false;
	lease_disown(stored);
	lease->stored = stored;
	syscall(SYS_mlock, lease->key, sizeof *lease->key); // as far as the limit allows
	*lease->key = grant->key;
	return mark(stored) && lease->shared && lease->server && lease->counters;
}

// receive_grant takes the first datagram. Anyone could have sent it, but only the daemon knows the token.
static bool receive_grant(int listener, const struct request *request, struct lease *lease, int counted)
{
	struct grant grant;
	int fds[GRANT_FDS];
	union {
		struct cmsghdr header;
		uint8_t bytes[CMSG_SPACE(sizeof fds)];
	} control = {0};
	struct iovec content = {&grant, sizeof grant};
	struct msghdr message = {.msg_iov = &content, .msg_iovlen = 1, .msg_control = control.bytes, .msg_controllen = sizeof control};
	long length = syscall(SYS_recvmsg, listener, &message, MSG_CMSG_CLOEXEC);
	size_t count = 0;
	if (length >= 0 && control.header.cmsg_level == SOL_SOCKET && control.header.cmsg_type == SCM_RIGHTS)
		count = (control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
	memcpy(fds, CMSG_DATA(&control.header), sizeof fds);
	bool good = length == sizeof grant && count == GRANT_FDS && memcmp(grant.token, request->token, sizeof grant.token) == 0 &&
		    accept_grant(lease, &grant, fds, counted);
	explicit_bzero(&grant, sizeof grant);
	for (size_t i = 0; i < count && i < GRANT_FDS; i++)
		syscall(SYS_close, fds[i]);
	return good;
}

#if __has_attribute(zero_call_used_regs)
__attribute__((zero_call_used_regs("all")))
#endif
int request_lease(int fd, enum operation operation, struct lease *lease, int counted)
{
	struct request request = {.operation = operation};
	int listener = listen_for_grant(&request);
	if (listener < 0)
		return EAGAIN;
	int refusal = send_request(fd, &request);
	if (refusal == 0 && !receive_grant(listener, &request, lease, counted))
		refusal = EAGAIN;
	syscall(SYS_close, listener);
	return refusal;
}

static void unmap(const void *page)
{
	if (page)
		syscall(SYS_munmap, page, SHARED_BYTES);
}

void request_release(struct lease *lease)
{
	explicit_bzero(lease->key, sizeof *lease->key);
	if (lease->stored > 0 && marked(lease->stored))
		syscall(SYS_close, lease->stored);
	unmap(lease->shared);
	unmap(lease->server);
	unmap(lease->counters);
	lease->stored = 0;
	lease->counted = false;
	lease->shared = NULL;
	lease->server = NULL;
	lease->counters = NULL;
}

// Makes the calls that a test names on standard input, through libc, so that they
// reach the library if it is preloaded. A line is a verb and up to five numbers, and
// for some a path. The answer is a line with the result, errno and a hash or a time.
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST = 4 << 20, CELL = 16, BLOCK = 8192, UNTOUCHED = 4242 };

static uint8_t data[MOST];
static uint64_t extra;

static uint8_t *fill(long length, long seed)
{
	uint32_t state = (uint32_t)seed;
	for (long i = 0; i < length; i++)
		data[i] = (uint8_t)((state = state * 1664525 + 1013904223) >> 24);
	return data;
}

static long hashed(long length)
{
	extra = 14695981039346656037U;
	for (long i = 0; i < length; i++)
		extra = (extra ^ data[i]) * 1099511628211U;
	return length;
}

static long stat_file(int fd)
{
	struct stat status;
	if (fstat(fd, &status) != 0)
		return -1;
	extra = (uint64_t)(status.st_mtim.tv_sec * 1000000000 + status.st_mtim.tv_nsec);
	return status.st_size;
}

// map_file reads a range through a mapping, or with a seed writes it.
static long map_file(int fd, long offset, long length, long seed)
{
	size_t size = (size_t)(offset + length);
	uint8_t *map = mmap(NULL, size, seed ? PROT_READ | PROT_WRITE : PROT_READ, MAP_SHARED, fd, 0);
	if (map == MAP_FAILED)
		return -1;
	if (seed)
		memcpy(map + offset, fill(length, seed), (size_t)length);
	memcpy(data, map + offset, (size_t)length);
	return munmap(map, size) == 0 ? hashed(length) : -1;
}

// copy_start writes the start of the file to offset, from a mapping that the library does not see.
static long copy_start(int fd, long offset, size_t length)
{
	long map = syscall(SYS_mmap, NULL, length, PROT_READ, MAP_SHARED, fd, 0L);
	return map == -1 ? -1 : pwrite(fd, (void *)map, length, offset);
}

// read_twice reads two ranges in a row into the same memory.
static long read_twice(int fd, long offset, size_t length)
{
	struct iovec same[] = {{data, length}, {data, length}};
	return hashed(preadv(fd, same, 2, offset) / 2);
}

static long splice_file(int fd, off_t offset, long length)
{
	int copy = memfd_create("copy", 0);
	long n = sendfile(copy, fd, &offset, (size_t)length);
	if (n >= 0)
		n = hashed(pread(copy, data, (size_t)n, 0));
	close(copy);
	return n;
}

// A stamped cell holds its own offset, so that noise and misplaced bytes show.
static long stamp(int fd, uint64_t cells[][2], long offset, long length, uint64_t version)
{
	for (long i = 0; i < length / CELL; i++) {
		cells[i][0] = (uint64_t)(offset + i * CELL);
		cells[i][1] = version;
	}
	return pwrite(fd, cells, (size_t)length, offset);
}

static bool stamped(uint64_t cells[][2], long offset, long length)
{
	for (long i = 0; i < length / CELL; i++)
		if (cells[i][0] != (uint64_t)(offset + i * CELL))
			return false;
	return true;
}

// flood writes until it gets an error or SIGUSR1: over the start of the file, or at its end.
static volatile sig_atomic_t enough;
static void have_enough(int signal) { enough = signal; }

static long flood(int fd, long length, bool append)
{
	long writes = 0;
	for (; !enough; writes++) {
		if (stamp(fd, (void *)data, append ? lseek(fd, 0, SEEK_END) : 0, length, (uint64_t)writes) != length)
			return -1;
		if (append) { // or the disk would soon be full
			usleep((useconds_t)(length / BLOCK * 20));
			errno = UNTOUCHED;
		}
	}
	enough = 0;
	return writes;
}

static long rewrite(int fd, long length, long seed)
{
	fill(length, seed);
	for (;;)
		if (pwrite(fd, data, (size_t)length, 0) != length)
			return -1;
}

// A crowd of threads and a signal handler rewrite and read the same two blocks.
static struct {
	int fd;
	long rounds;
	_Atomic long faults;
} crowd;

static void one_round(long round, long skew)
{
	uint64_t cells[BLOCK / CELL][2];
	long offset = round % 2 * BLOCK;
	crowd.faults += stamp(crowd.fd, cells, offset, BLOCK, (uint64_t)round) != BLOCK;
	crowd.faults += pread(crowd.fd, cells, (size_t)(BLOCK - skew), offset) != BLOCK - skew || !stamped(cells, offset, BLOCK - skew);
}

static void interrupt(int signal)
{
	int saved = errno;
	one_round(signal, 1); // the odd length takes it through the mount
	errno = saved;
}

static void *member(void *unused)
{
	for (long round = 0; round < crowd.rounds; round++)
		one_round(round, 0);
	return unused;
}

static long run_crowd(int fd, long threads, long rounds)
{
	pthread_t ids[16];
	crowd.fd = fd, crowd.rounds = rounds, crowd.faults = 0;
	sigaction(SIGPROF, &(struct sigaction){.sa_handler = interrupt, .sa_flags = SA_RESTART}, NULL);
	setitimer(ITIMER_PROF, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
	for (long i = 0; i < threads; i++)
		pthread_create(&ids[i], NULL, member, NULL);
	for (long i = 0; i < threads; i++)
		pthread_join(ids[i], NULL);
	setitimer(ITIMER_PROF, &(struct itimerval){0}, NULL);
	return crowd.faults;
}

// After a fork the child answers, until it is told to exit.
static long fork_and_wait(bool raw)
{
	int status = -1;
	pid_t child = raw ? (pid_t)syscall(SYS_clone, SIGCHLD, 0L, 0L, 0L, 0L) : fork();
	if (child > 0)
		waitpid(child, &status, 0);
	return child == 0 ? getpid() : status;
}

// spawn closes every descriptor in a child that shares this process's memory.
static long spawn(void)
{
	int status = -1;
	pid_t child = vfork();
	if (child == 0) {
		for (int fd = 3; fd < 64; fd++)
			close(fd);
		_exit(0);
	}
	waitpid(child, &status, 0);
	errno = UNTOUCHED; // it was the child's too
	return status;
}

static long call_by_name(const char *name, const long n[])
{
	int (*function)(long, long, long, long) = (int (*)(long, long, long, long))dlsym(RTLD_DEFAULT, name);
	return function ? function(n[0], n[1], n[2], n[3]) : -1;
}

static long perform(const char *verb, const long n[], const char *path)
{
	int fd = (int)n[0];
	struct iovec two[] = {{data, (size_t)n[4]}, {data + n[4], (size_t)(n[2] - n[4])}};
	size_t length = (size_t)n[2];
#define ON(name, result)                                                                                                          \
	if (strcmp(verb, name) == 0)                                                                                              \
	return result
	ON("open", open(path, (int)n[0], 0644));
	ON("rawopen", syscall(SYS_openat, AT_FDCWD, path, n[0], 0644));
	ON("close", close(fd));
	ON("rawclose", syscall(SYS_close, fd));
	ON("dup", dup(fd));
	ON("dup2", dup2(fd, (int)n[1]));
	ON("setflags", fcntl(fd, F_SETFL, n[1]));
	ON("pwrite", pwrite(fd, fill(n[2], n[3]), length, n[1]));
	ON("pwritev", (fill(n[2], n[3]), pwritev(fd, two, 2, n[1])));
	ON("append", (fill(n[2], n[3]), syscall(SYS_pwritev2, fd, two, 2, 0L, 0L, 0x10)));
	ON("write", write(fd, fill(n[2], n[3]), length));
	ON("pread", hashed(pread(fd, data, length, n[1])));
	ON("preadv", hashed(preadv(fd, two, 2, n[1])));
	ON("readtwice", read_twice(fd, n[1], length));
	ON("rawcopy", copy_start(fd, n[1], length));
	ON("read", hashed(read(fd, data, length)));
	ON("splice", splice_file(fd, n[1], n[2]));
	ON("map", map_file(fd, n[1], n[2], n[3]));
	ON("seek", lseek(fd, n[1], (int)n[2]));
	ON("stat", stat_file(fd));
	ON("truncate", ftruncate(fd, n[1]));
	ON("allocate", fallocate(fd, (int)n[3], n[1], n[2]));
	ON("advise", posix_fadvise(fd, n[1], n[2], (int)n[3]));
	ON("fsync", fsync(fd));
	ON("fdatasync", fdatasync(fd));
	ON("stamp", stamp(fd, (void *)data, n[1], n[2], 0));
	ON("flood", flood(fd, n[2], n[1]));
	ON("rewrite", rewrite(fd, n[2], n[3]));
	ON("crowd", run_crowd(fd, n[1], n[2]));
	ON("fork", fork_and_wait(n[0]));
	ON("spawn", spawn());
	ON("limit", setrlimit(RLIMIT_NOFILE, &(struct rlimit){(rlim_t)n[0], (rlim_t)n[1]}));
	ON("call", call_by_name(path, n));
	ON("exit", (_exit(0), 0));
	abort();
}

int main(void)
{
	char line[4400], verb[16];
	sigaction(SIGUSR1, &(struct sigaction){.sa_handler = have_enough, .sa_flags = SA_RESTART}, NULL);
	// The test waits for each answer, so a line never comes in two pieces or with another.
	for (ssize_t length; (length = read(0, line, sizeof line)) > 0;) {
		long n[5];
		int path;
		line[length - 1] = 0;
		if (sscanf(line, "%15s %ld %ld %ld %ld %ld %n", verb, &n[0], &n[1], &n[2], &n[3], &n[4], &path) != 6)
			abort();
		errno = UNTOUCHED;
		long result = perform(verb, n, line + path);
		dprintf(1, "%ld %d %lu\n", result, errno == UNTOUCHED ? 0 : errno, extra);
	}
	return 0;
}

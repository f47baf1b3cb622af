package transfer

import (
	"errors"
	"io"
	"io/fs"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/proc"
)

// The files by which a PostgreSQL data directory is known.
const (
	pidFile     = "postmaster.pid"
	controlFile = "global/pg_control" // no server starts without it
)

// refuseRunning fails if a PostgreSQL server runs in the directory. It
// reports a pid file that a crashed server left as stale.
func refuseRunning(cluster *dir) (stale bool, err error) {
	st, err := cluster.stat(".")
	if err != nil {
		return false, err
	}
	// The pid file alone would miss a server in a container, and the
	// backends that outlive a killed postmaster.
	if pid := serverIn(identityOf(st)); pid != 0 {
		return false, failure.New(failure.Busy, "PostgreSQL is running in %s (pid %d)", cluster.path, pid).
			WithHint("stop the database first")
	}
	pid, err := recordedPID(cluster)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	if alive(pid) {
		return false, failure.New(failure.Busy, "PostgreSQL seems to be running: %s names pid %d, which is alive",
			cluster.pathOf(pidFile), pid).
			WithHint("stop the database first; if that process is not PostgreSQL, remove the file")
	}
	return true, nil
}

// serverIn returns the pid of a PostgreSQL process that works in the directory, or 0.
func serverIn(cluster identity) int {
	for _, pid := range proc.IDs() { // without /proc, the pid file has to do
		if stat, _ := proc.ReadStat(pid); stat.Name != "postgres" && stat.Name != "postmaster" {
			continue
		}
		// DONT_SYNC: another server's directory may be on a mount that does not answer.
		var st unix.Statx_t
		err := unix.Statx(unix.AT_FDCWD, proc.Path(pid, "cwd"), unix.AT_STATX_DONT_SYNC, unix.STATX_INO, &st)
		if err == nil && cluster == (identity{unix.Mkdev(st.Dev_major, st.Dev_minor), st.Ino}) {
			return pid
		}
	}
	return 0
}

// recordedPID returns the first line of the pid file, or 0 if that is not a pid.
func recordedPID(cluster *dir) (int, error) {
	if st, err := cluster.stat(pidFile); err != nil || typeOf(st) != unix.S_IFREG {
		return 0, err
	}
	f, err := cluster.openFile(pidFile, unix.O_RDONLY)
	if err != nil {
		return 0, err
	}
	defer release(f)
	start, err := io.ReadAll(io.LimitReader(f, 64))
	if err != nil {
		return 0, err
	}
	line, _, _ := strings.Cut(string(start), "\n")
	// A single-user backend writes its pid as a negative number.
	pid, err := strconv.ParseUint(strings.TrimPrefix(strings.TrimSpace(line), "-"), 10, 31)
	if err != nil {
		return 0, nil
	}
	return int(pid), nil
}

func alive(pid int) bool {
	if pid == 0 || errors.Is(unix.Kill(pid, 0), unix.ESRCH) {
		return false
	}
	stat, _ := proc.ReadStat(pid) // /proc may hide another user's process
	return stat.State != proc.Zombie
}

// openForWriting reports whether any process, in any container, has the file
// open for writing: the kernel then denies a read lease. This finds the
// databases that are not PostgreSQL. Network file systems deny leases for
// other reasons too, so ask only on a local one.
func openForWriting(fd int) bool {
	_, err := unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK)
	if err == nil {
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_UNLCK) // closing the file ends the lease too
	}
	return errors.Is(err, unix.EAGAIN)
}

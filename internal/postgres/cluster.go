// Package postgres holds what tdefs knows of PostgreSQL: a cluster's files, its
// settings, its page checksums and its programs. It reads data directories and
// runs those programs as the cluster's owner. It knows nothing of stores or keys.
package postgres

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
)

// ControlFile marks a data directory.
const ControlFile = "global/pg_control"

// A Cluster is a PostgreSQL data directory, and the means to ask about it.
type Cluster struct {
	Dir      string // absolute, with no symbolic links
	Version  string // the major version
	UID, GID uint32 // the owner
	PID      int    // of the postmaster, or 0 if it is stopped

	// Set by Configure.
	BinDir     string
	ConfigFile string
	options    []string // the running server's command line, which overrides ConfigFile
}

// AtLeast reports whether the cluster is of the given major version or a later one.
func (c *Cluster) AtLeast(version int) bool {
	n, err := strconv.Atoi(c.Version)
	return err == nil && n >= version
}

// Path returns where a path leads for the server, which works in the data
// directory. It is not cleaned, since ".." after a link does not cancel it.
func (c *Cluster) Path(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return c.Dir + "/" + path
}

// StandardError returns where the server's standard error goes, or will go
// once it starts, if that can be known, and whether that is a regular file.
func (c *Cluster) StandardError() (path string, isFile bool) {
	if c.PID != 0 {
		descriptor := procPath(c.PID, "fd/2")
		path, _ = os.Readlink(descriptor) // unknown if it fails
		info, err := os.Stat(descriptor)
		return path, err == nil && info.Mode().IsRegular()
	}
	// Debian's pg_ctlcluster keeps start.conf beside the configuration, and
	// logs to the target of the link "log" there, or else to a fixed name.
	dir := filepath.Dir(c.ConfigFile)
	if !exists(filepath.Join(dir, "start.conf")) {
		return "", false
	}
	if target, err := os.Readlink(filepath.Join(dir, "log")); err == nil {
		return filepath.Join(dir, "log"), target != os.DevNull
	}
	return fmt.Sprintf("/var/log/postgresql/postgresql-%s-%s.log", c.Version, filepath.Base(dir)), true
}

// postmaster returns the id of the server that runs in dir, or 0.
func postmaster(dir string) int {
	text, err := readStart(filepath.Join(dir, "postmaster.pid"), 16)
	if err != nil {
		return 0
	}
	line, _, _ := strings.Cut(string(text), "\n")
	pid, err := strconv.Atoi(line)
	// The file outlives a crash and ids are reused, but only a server works in dir.
	if err != nil || !sameFile(procPath(pid, "cwd"), dir) {
		return 0
	}
	return pid
}

func procPath(pid int, name string) string {
	return filepath.Join("/proc", strconv.Itoa(pid), name)
}

var versionText = regexp.MustCompile(`^[1-9][0-9]{1,2}$`)

// Open describes the cluster in dir, which must be an absolute path with no
// symbolic links. If PG_VERSION cannot be read, the error is an *fs.PathError.
func Open(dir string) (*Cluster, error) {
	path := filepath.Join(dir, "PG_VERSION")
	text, err := readStart(path, 20)
	if err != nil {
		return nil, &fs.PathError{Op: "read", Path: path, Err: err}
	}
	// It becomes part of a program's path.
	version := strings.TrimSpace(string(text))
	if !versionText.MatchString(version) {
		return nil, fmt.Errorf("PG_VERSION holds %q, not a version of PostgreSQL from 10 on", version)
	}
	var stat syscall.Stat_t
	if err := syscall.Stat(dir, &stat); err != nil {
		return nil, err
	}
	return &Cluster{Dir: dir, Version: version, UID: stat.Uid, GID: stat.Gid, PID: postmaster(dir)}, nil
}

// readStart returns up to n bytes of a file that this process may be serving
// itself. It avoids os.Open, which adds the file to the runtime's poller: the
// kernel then asks the FUSE server about it while the Go scheduler, which the
// server needs, is held up, and the process hangs beyond killing.
func readStart(path string, n int) ([]byte, error) {
	fd, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer syscall.Close(fd) //nolint:errcheck // only read
	text := make([]byte, n)
	n, err = syscall.Read(fd, text)
	return text[:max(n, 0)], err
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func sameFile(a, b string) bool {
	x, errX := os.Stat(a)
	y, errY := os.Stat(b)
	return errX == nil && errY == nil && os.SameFile(x, y)
}

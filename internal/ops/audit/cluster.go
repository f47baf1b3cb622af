package audit

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"

	"github.com/tdefs/tdefs/internal/failure"
)

// cluster is a PostgreSQL data directory, and the means to ask about it.
type cluster struct {
	dir      string // absolute, with no symbolic links
	version  string // the major version
	uid, gid uint32 // the owner
	pid      int    // of the postmaster, or 0 if it is stopped

	// Set by configure.
	binDir     string
	configFile string
	options    []string // the running server's command line, which overrides configFile
}

var majorVersion = regexp.MustCompile(`^[1-9][0-9]{1,2}$`)

func openCluster(dataDir string) (*cluster, error) {
	dir, err := resolve(dataDir)
	if err != nil {
		return nil, fmt.Errorf("cannot audit %s: %w", dataDir, err)
	}
	c := &cluster{dir: dir}
	version, err := readSmall(filepath.Join(dir, "PG_VERSION"))
	if err != nil {
		return nil, notACluster(dataDir, err)
	}
	c.version = strings.TrimSpace(version)
	if !majorVersion.MatchString(c.version) {
		return nil, fmt.Errorf("cannot audit %s: PG_VERSION holds %.20q, not a version of PostgreSQL from 10 on", dataDir, c.version)
	}
	var stat syscall.Stat_t
	if err := syscall.Stat(dir, &stat); err != nil {
		return nil, fmt.Errorf("cannot audit %s: %w", dataDir, err)
	}
	c.uid, c.gid = stat.Uid, stat.Gid
	c.pid = postmaster(dir)
	return c, nil
}

// notACluster explains why dir has no readable PG_VERSION.
func notACluster(dir string, err error) error {
	switch {
	case errors.Is(err, fs.ErrPermission):
		return failure.WithHint(fmt.Errorf("cannot audit %s: %w", dir, err), "run as root or as the cluster's owner")
	case !errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("cannot audit %s: %w", dir, err)
	case !exists(dir):
		return fmt.Errorf("cannot audit %s: no such directory", dir)
	}
	hint := "name the cluster's data directory; if it is on a tdefs volume, mount that first"
	if exists(filepath.Join(dir, "postgresql.conf")) {
		hint = "this is a configuration directory; name the data directory, which pg_lsclusters shows"
	} else if exists(filepath.Join(dir, "volume-id")) {
		hint = "this is a store; mount it, and name the data directory on the mount"
	}
	return failure.WithHint(fmt.Errorf("%s is not a PostgreSQL data directory: it has no PG_VERSION", dir), "%s", hint)
}

// postmaster returns the id of the server that runs in dir, or 0.
func postmaster(dir string) int {
	text, err := readSmall(filepath.Join(dir, "postmaster.pid"))
	if err != nil {
		return 0
	}
	line, _, _ := strings.Cut(text, "\n")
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

// commandLine returns a process's arguments, without the program's name.
func commandLine(pid int) ([]string, error) {
	text, err := readSmall(procPath(pid, "cmdline"))
	if err != nil {
		return nil, err
	}
	return strings.Split(strings.TrimRight(text, "\x00"), "\x00")[1:], nil
}

// maxSmall bounds the files that are read whole. All are a few lines long.
const maxSmall = 64 << 10

func readSmall(path string) (string, error) {
	// Without O_NONBLOCK, a FIFO in the file's place would hang the audit.
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return "", err
	}
	defer f.Close() //nolint:errcheck // only read
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return "", fmt.Errorf("%s is not a regular file", path)
	}
	data, err := io.ReadAll(io.LimitReader(f, maxSmall+1))
	if len(data) > maxSmall {
		return "", fmt.Errorf("%s is larger than %d bytes", path, maxSmall)
	}
	return string(data), err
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

package audit

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/postgres"
	"github.com/tdefs/tdefs/internal/proc"
)

func openCluster(dataDir string) (*postgres.Cluster, error) {
	dir, err := resolve(dataDir)
	if err != nil {
		return nil, fmt.Errorf("cannot audit %s: %w", dataDir, err)
	}
	c, err := postgres.Open(dir)
	if err != nil {
		return nil, notACluster(dataDir, err)
	}
	return c, nil
}

// notACluster explains why dir cannot be opened as a cluster.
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

// commandLine returns a process's arguments, without the program's name.
func commandLine(pid int) ([]string, error) {
	text, err := readSmall(proc.Path(pid, "cmdline"))
	if err != nil {
		return nil, err
	}
	return strings.Split(strings.TrimRight(text, "\x00"), "\x00")[1:], nil
}

// These bound the files that are read whole.
const (
	maxSmall      = 64 << 10
	maxConfigSize = 1 << 20
)

func readSmall(path string) (string, error) { return readUpTo(path, maxSmall) }

func readUpTo(path string, limit int) (string, error) {
	// Without O_NONBLOCK, a FIFO in the file's place would hang the audit.
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return "", err
	}
	defer f.Close() //nolint:errcheck // only read
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return "", fmt.Errorf("%s is not a regular file", path)
	}
	data, err := io.ReadAll(io.LimitReader(f, int64(limit)+1))
	if len(data) > limit {
		return "", fmt.Errorf("%s is larger than %d bytes", path, limit)
	}
	return string(data), err
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

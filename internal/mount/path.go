package mount

import (
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Resolve returns an existing path as the mount table spells it: absolute and
// without symbolic links. Unlike filepath.EvalSymlinks, it works on the mount
// point of a dead mount.
func Resolve(path string) (string, error) {
	fd, err := openPath(path)
	if err != nil {
		return "", err
	}
	defer unix.Close(fd) //nolint:errcheck // an O_PATH descriptor has nothing to flush
	return os.Readlink("/proc/self/fd/" + strconv.Itoa(fd))
}

// Containing returns the mount that holds an existing path, following
// symbolic links.
func Containing(path string) (Entry, error) {
	fd, err := openPath(path)
	if err != nil {
		return Entry{}, err
	}
	defer unix.Close(fd) //nolint:errcheck // an O_PATH descriptor has nothing to flush
	id, err := mountID("/proc/self/fdinfo/" + strconv.Itoa(fd))
	if err != nil {
		return Entry{}, err
	}
	table, err := ReadTable()
	if err != nil {
		return Entry{}, err
	}
	for _, m := range table {
		if m.ID == id {
			return m, nil
		}
	}
	return Entry{}, fmt.Errorf("the mount that holds %s is not in the mount table", path)
}

// Within reports whether path is dir or lies beneath it. Both must be clean
// and absolute.
func Within(path, dir string) bool {
	return path == dir || strings.HasPrefix(path, strings.TrimSuffix(dir, "/")+"/")
}

func openPath(path string) (int, error) {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return fd, nil
}

// mountID returns the mount of the descriptor that an fdinfo file describes.
func mountID(fdinfo string) (int, error) {
	text, err := os.ReadFile(fdinfo)
	if err != nil {
		return 0, err
	}
	for line := range strings.Lines(string(text)) {
		if value, ok := strings.CutPrefix(line, "mnt_id:"); ok {
			return strconv.Atoi(strings.TrimSpace(value))
		}
	}
	return 0, fmt.Errorf("%s names no mount", fdinfo)
}

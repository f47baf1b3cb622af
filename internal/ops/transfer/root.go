package transfer

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/failure"
)

// maxLinks is the kernel's own limit on the symbolic links in one path.
const maxLinks = 40

// openRoot opens the directory that the user named, and with create makes its
// last element if that is missing. The result's path is absolute and has no links.
//
// It follows only links that belong to root or to the caller: the database's
// user often owns the parent directory, and could point a link there at /etc.
func openRoot(path string, create bool) (*dir, error) {
	if !filepath.IsAbs(path) {
		cwd, err := unix.Getwd()
		if err != nil {
			return nil, fmt.Errorf("find the working directory: %w", err)
		}
		path = cwd + "/" + path // not Join, which would cancel a link against ".."
	}
	current, err := locate(&dir{fd: unix.AT_FDCWD}, "/")
	if err != nil {
		return nil, err
	}
	defer func() { current.close() }()

	names, links := splitPath(path), 0
	for len(names) > 0 {
		name := names[0]
		names = names[1:]
		st, err := current.stat(name)
		switch {
		case errors.Is(err, fs.ErrNotExist) && create && len(names) == 0:
			return createRoot(current, name)
		case errors.Is(err, fs.ErrNotExist):
			return nil, fmt.Errorf("%s does not exist", current.pathOf(name))
		case err != nil:
			return nil, err
		case typeOf(st) == unix.S_IFLNK:
			target, err := trustedTarget(current, name)
			if err != nil {
				return nil, err
			}
			if links++; links > maxLinks {
				return nil, current.wrap("open", name, unix.ELOOP)
			}
			names = append(splitPath(target), names...)
			if !filepath.IsAbs(target) {
				continue
			}
			name, current.path = "/", ""
		case typeOf(st) != unix.S_IFDIR:
			return nil, fmt.Errorf("%s is not a directory", current.pathOf(name))
		}
		next, err := locate(current, name)
		if err != nil {
			return nil, err
		}
		current.close()
		current = next
	}
	return current.openDir(".")
}

func splitPath(path string) []string {
	return strings.FieldsFunc(path, func(r rune) bool { return r == '/' })
}

// locate opens a directory only as a place, which needs no permission to read it.
func locate(parent *dir, name string) (*dir, error) {
	fd, err := parent.openFD(name, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	return &dir{fd: fd, path: parent.pathOf(name)}, nil
}

// trustedTarget reads a link's owner and target through one descriptor, so that both are the same link's.
func trustedTarget(parent *dir, name string) (string, error) {
	fd, err := parent.openFD(name, unix.O_PATH)
	if err != nil {
		return "", err
	}
	link := &dir{fd: fd, path: parent.pathOf(name)}
	defer link.close()
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return "", parent.wrap("stat", name, err)
	}
	target, err := link.readLink("")
	if err == nil && st.Uid != 0 && int(st.Uid) != os.Geteuid() {
		err = failure.New(failure.Failed, "%s is a symbolic link that another user (uid %d) owns", link.path, st.Uid).
			WithHint("it leads to %s; if that is what you mean, name it directly", target)
	}
	return target, err
}

func createRoot(parent *dir, name string) (*dir, error) {
	root, err := parent.ensureDir(name)
	if err != nil {
		return nil, err
	}
	// A parent that cannot be read cannot be synced; the syncs that follow then have to do.
	if readable, err := parent.openDir("."); err == nil {
		defer readable.close()
		if err := readable.sync(); err != nil {
			root.close()
			return nil, err
		}
	}
	return root, nil
}

// contains reports whether inner is outer or lies beneath it.
func contains(outer, inner *dir) (bool, error) {
	target, err := outer.stat(".")
	if err != nil {
		return false, err
	}
	var previous identity
	for up := "."; ; up += "/.." {
		st, err := inner.stat(up)
		switch {
		case errors.Is(err, fs.ErrPermission):
			return false, nil // outer could be opened, and nothing above here can
		case err != nil:
			return false, err
		case identityOf(st) == identityOf(target):
			return true, nil
		case identityOf(st) == previous:
			return false, nil
		}
		previous = identityOf(st)
	}
}

// refuseNesting keeps a tree from being copied into itself, and plaintext out of the store.
func refuseNesting(a, b *dir) error {
	for _, pair := range [][2]*dir{{a, b}, {b, a}} {
		if nested, err := contains(pair[0], pair[1]); err != nil {
			return err
		} else if nested {
			return failure.New(failure.Failed, "%s lies inside %s", pair[1].path, pair[0].path).
				WithHint("keep the store and the plain directory apart")
		}
	}
	return nil
}

// claim keeps other imports and exports away from a directory until it is closed.
// how is unix.LOCK_SH for reading it, and unix.LOCK_EX for changing it.
func claim(d *dir, how int) error {
	// Any other error means that the file system has no such locks.
	if err := unix.Flock(d.fd, how|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		return failure.New(failure.Busy, "%s is in use by another tdefs command", d.path).
			WithHint("wait for it to end")
	}
	return nil
}

// mountOf returns a number that differs between mounts, or 0 before Linux 5.8.
func mountOf(d *dir, name string) uint64 {
	var st unix.Statx_t
	err := unix.Statx(d.fd, name, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_MNT_ID, &st)
	if err != nil || st.Mask&unix.STATX_MNT_ID == 0 {
		return 0
	}
	return st.Mnt_id
}

// lostAndFound is where fsck puts what it finds. In a file system's root it is not the user's data.
const lostAndFound = "lost+found"

// plainTree makes a tree of a user's directory.
func plainTree(root *dir, hidden ...string) *tree {
	here, err := root.stat(".")
	above, aboveErr := root.stat("..")
	if err == nil && aboveErr == nil && here.Dev != above.Dev {
		hidden = append(hidden, lostAndFound)
	}
	return &tree{root: root, hidden: hidden, format: plainFormat{}}
}

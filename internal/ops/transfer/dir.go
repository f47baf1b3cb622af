package transfer

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/cryptfile"
)

// A dir is an open directory. Its methods take one name, never a path, and follow no link.
type dir struct {
	fd   int
	path string // for messages only
}

// An identity tells one inode from every other, until the next mount.
type identity struct{ dev, ino uint64 }

func identityOf(st *unix.Stat_t) identity { return identity{st.Dev, st.Ino} }

func typeOf(st *unix.Stat_t) uint32 { return st.Mode & unix.S_IFMT }

func (d *dir) pathOf(name string) string { return filepath.Join(d.path, name) }

// wrap names the operation and the file in err, which may be nil.
func (d *dir) wrap(op, name string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: d.pathOf(name), Err: err}
}

// close has no error to report: nothing is written through a directory's descriptor.
func (d *dir) close() {
	if d != nil {
		_ = unix.Close(d.fd)
	}
}

// retry repeats a call that a signal interrupted, as happens on network and FUSE file systems.
func retry(call func() error) error {
	for {
		if err := call(); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

func (d *dir) openFD(name string, flags int) (fd int, err error) {
	// O_NONBLOCK: a FIFO put in a file's place must not hang the open.
	flags |= unix.O_NOFOLLOW | unix.O_CLOEXEC | unix.O_NOCTTY | unix.O_NONBLOCK
	err = retry(func() error {
		fd, err = unix.Openat(d.fd, name, flags|unix.O_NOATIME, 0o600)
		if errors.Is(err, unix.EPERM) { // only the owner may ask for O_NOATIME
			fd, err = unix.Openat(d.fd, name, flags, 0o600)
		}
		return err
	})
	return fd, d.wrap("open", name, err)
}

func (d *dir) openFile(name string, flags int) (*os.File, error) {
	fd, err := d.openFD(name, flags)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), d.pathOf(name)), nil
}

func (d *dir) openDir(name string) (*dir, error) {
	fd, err := d.openFD(name, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	return &dir{fd: fd, path: d.pathOf(name)}, nil
}

// descend opens the directory at a relative path, which may be ".".
func (d *dir) descend(path string) (*dir, error) {
	current := d
	for name := range strings.SplitSeq(path, "/") {
		next, err := current.openDir(name)
		if current != d {
			current.close()
		}
		if err != nil {
			return nil, err
		}
		current = next
	}
	return current, nil
}

func (d *dir) stat(name string) (*unix.Stat_t, error) {
	st := new(unix.Stat_t)
	if err := retry(func() error { return unix.Fstatat(d.fd, name, st, unix.AT_SYMLINK_NOFOLLOW) }); err != nil {
		return nil, d.wrap("stat", name, err)
	}
	cryptfile.ContentTime(st, d.fd, name)
	return st, nil
}

// lookUp is stat, but returns nil for a name that does not exist.
func (d *dir) lookUp(name string) (*unix.Stat_t, error) {
	st, err := d.stat(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return st, err
}

func (d *dir) readLink(name string) (string, error) {
	buf := make([]byte, unix.PathMax)
	n, err := unix.Readlinkat(d.fd, name, buf)
	if err != nil {
		return "", d.wrap("read link", name, err)
	}
	return string(buf[:n]), nil
}

// ensureDir opens a subdirectory, which it creates, private to the caller, if it is missing.
func (d *dir) ensureDir(name string) (*dir, error) {
	if err := unix.Mkdirat(d.fd, name, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, d.wrap("create", name, err)
	}
	return d.openDir(name)
}

func (d *dir) unlink(name string) error { return d.wrap("remove", name, unix.Unlinkat(d.fd, name, 0)) }

func (d *dir) rmdir(name string) error {
	return d.wrap("remove", name, unix.Unlinkat(d.fd, name, unix.AT_REMOVEDIR))
}

// link makes newName in to another name for a file.
func (d *dir) link(name string, to *dir, newName string) error {
	return to.wrap("link", newName, unix.Linkat(d.fd, name, to.fd, newName, 0))
}

// rename fails rather than replace a file.
func (d *dir) rename(name string, to *dir, newName string) error {
	err := unix.Renameat2(d.fd, name, to.fd, newName, unix.RENAME_NOREPLACE)
	if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOSYS) {
		// NFS lacks the flag. Nobody else writes here, so looking first serves as well.
		if st, err := to.lookUp(newName); err != nil {
			return err
		} else if st != nil {
			return to.wrap("create", newName, unix.EEXIST)
		}
		err = unix.Renameat(d.fd, name, to.fd, newName)
	}
	return to.wrap("create", newName, err)
}

func (d *dir) sync() error {
	return d.wrap("sync", ".", retry(func() error { return unix.Fsync(d.fd) }))
}

// each calls visit for every name in d, holding only a few in memory.
func (d *dir) each(visit func(name string) error) error {
	list, err := d.openFile(".", unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer release(list)
	for {
		names, err := list.Readdirnames(256)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		for _, name := range names {
			if err := visit(name); err != nil {
				return err
			}
		}
	}
}

// release closes a file that was only read, or whose writing has already failed.
func release(f io.Closer) { _ = f.Close() }

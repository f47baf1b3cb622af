package backup

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/failure"
)

// An output is a directory that was empty, and that this process is filling.
// Only its owner can enter it, so no other user can redirect a write.
type output struct {
	*os.Root
	made bool // whether the directory itself is new
	// anyOwner excuses a file system that refuses chown, as NFS may. A backup
	// can do without, since its manifest has the owners.
	anyOwner bool
}

// checkEmpty refuses a directory that holds anything but what mkfs leaves.
func checkEmpty(dir string) error {
	f, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer f.Close() //nolint:errcheck // only read
	names, err := f.Readdirnames(2)
	if names = slices.DeleteFunc(names, isLostAndFound); len(names) > 0 {
		return failure.New(failure.Failed, "%s already exists, and holds %q", dir, names[0]).
			WithHint("choose a new or empty directory; if an interrupted run left this one, delete it")
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func isLostAndFound(name string) bool { return name == "lost+found" }

// newOutput takes a directory that is absent or empty. claim must make a name in
// it, and fail if that exists, so that of two processes only one goes on.
func newOutput(dir string, claim func(*output) error) (*output, error) {
	if err := checkEmpty(dir); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(filepath.Dir(filepath.Clean(dir)), 0o755); err != nil {
		return nil, err
	}
	made := os.Mkdir(dir, 0o700)
	if made != nil && !errors.Is(made, fs.ErrExist) {
		return nil, made
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	o := &output{Root: root, made: made == nil}
	if err = root.Chmod(".", 0o700); err == nil {
		err = claim(o)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("cannot write to %s: %w", dir, err), root.Close())
	}
	return o, nil
}

// discard removes the given names, and the directory too if it is new.
func (o *output) discard(names ...string) {
	// The error that led here is the one to report.
	for _, name := range names {
		_ = o.RemoveAll(name)
	}
	if o.made {
		_ = unix.Rmdir(o.Name())
	}
}

func (o *output) create(name string) (*os.File, error) {
	return o.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
}

// finishFile gives a file whose content is written its size and attributes.
func (o *output) finishFile(f *os.File, e *entry) error {
	if info, err := f.Stat(); err != nil {
		return err
	} else if info.Size() != e.Size { // it ends in a hole
		if err := f.Truncate(e.Size); err != nil {
			return err
		}
	}
	return o.setAttributes(f, e)
}

func (o *output) setAttributes(f *os.File, e *entry) error {
	// The owner comes first, because changing it clears the set-id bits.
	if err := o.excuse(f.Chown(int(e.UID), int(e.GID))); err != nil {
		return err
	}
	times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, unix.NsecToTimespec(e.Modified)}
	if err := errors.Join(unix.Fchmod(int(f.Fd()), e.Mode), unix.UtimesNano(descriptorPath(f), times)); err != nil {
		return &fs.PathError{Op: "set the attributes of", Path: f.Name(), Err: err}
	}
	return nil
}

func descriptorPath(f *os.File) string { return fmt.Sprintf("/proc/self/fd/%d", f.Fd()) }

func (o *output) excuse(chownErr error) error {
	switch {
	case !errors.Is(chownErr, unix.EPERM):
		return chownErr
	case o.anyOwner:
		return nil
	}
	return failure.WithHint(chownErr, "run this as root, so that the files keep their owners")
}

// add makes a directory or a symbolic link.
func (o *output) add(name string, e *entry) error {
	if e.Type == directory {
		return o.Mkdir(name, 0o700)
	}
	if err := o.Symlink(string(e.Target), name); err != nil {
		return err
	}
	return o.excuse(o.Lchown(name, int(e.UID), int(e.GID)))
}

// finishDir gives a directory its attributes, once nothing more will be put in it.
func (o *output) finishDir(name string, e *entry) error {
	dir, err := o.Open(name)
	if err != nil {
		return err
	}
	return errors.Join(o.setAttributes(dir, e), dir.Close())
}

// linkOpen gives an open file a name here. It links that very file, whatever has
// become of the name that it was opened by.
func (o *output) linkOpen(f *os.File, name string) error {
	parent, err := o.Open(path.Dir(name))
	if err != nil {
		return err
	}
	defer parent.Close() //nolint:errcheck // synced with the rest
	if err := unix.Linkat(unix.AT_FDCWD, descriptorPath(f), int(parent.Fd()), path.Base(name), unix.AT_SYMLINK_FOLLOW); err != nil {
		return &os.LinkError{Op: "link", Old: f.Name(), New: filepath.Join(o.Name(), name), Err: err}
	}
	return nil
}

// syncAll makes everything in the directory durable. top must have been opened in
// it before the writes, or the kernel would not report one that has failed.
func (o *output) syncAll(top *os.File) error {
	var stat unix.Statfs_t
	if err := unix.Fstatfs(int(top.Fd()), &stat); err != nil {
		return err
	}
	if stat.Type == unix.FUSE_SUPER_MAGIC { // syncfs never reaches a FUSE daemon
		return fs.WalkDir(o.FS(), ".", func(name string, e fs.DirEntry, err error) error {
			if err != nil || e.Type() == fs.ModeSymlink {
				return err
			}
			return o.sync(name)
		})
	}
	// On older kernels, syncfs succeeds even on a file system that has shut down.
	if err := errors.Join(unix.Syncfs(int(top.Fd())), top.Sync()); err != nil {
		return fmt.Errorf("cannot sync %s: %w", o.Name(), err)
	}
	return nil
}

func (o *output) sync(name string) error {
	f, err := o.Open(name)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

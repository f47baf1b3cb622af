package backup

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/store"
)

// walk visits everything beneath dir in the order of the names, each directory
// before its contents. Paths start with prefix. It follows no link, and leaves
// out what vanishes meanwhile, and what lies beneath an entry for which visit
// returns fs.SkipDir. Unlike store.Walk, it neither misses nor repeats a file
// that is replaced while its directory is being listed.
func walk(ctx context.Context, dir *os.File, prefix string, visit func(*store.Entry) error) error {
	names, err := list(dir)
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		e := &store.Entry{Dir: dir, Name: name, Path: path.Join(prefix, name)}
		if err := unix.Fstatat(int(dir.Fd()), name, &e.Stat, unix.AT_SYMLINK_NOFOLLOW); errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return &fs.PathError{Op: "stat", Path: path.Join(dir.Name(), name), Err: err}
		}
		err := visit(e)
		if err == nil && e.IsDir() {
			err = walkInto(ctx, e, visit)
		}
		if err != nil && !errors.Is(err, fs.SkipDir) {
			return err
		}
	}
	return nil
}

func walkInto(ctx context.Context, e *store.Entry, visit func(*store.Entry) error) error {
	dir, err := e.Open(unix.O_RDONLY | unix.O_DIRECTORY)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer dir.Close() //nolint:errcheck // only read
	return walk(ctx, dir, e.Path, visit)
}

// list reads a directory twice. A re-key renames a copy over each file, once,
// and on btrfs a listing that is under way may then lack that name.
func list(dir *os.File) (names []string, err error) {
	for range 2 {
		if _, err := dir.Seek(0, io.SeekStart); err != nil {
			return nil, err
		}
		more, err := dir.Readdirnames(0)
		if err != nil && !errors.Is(err, fs.ErrNotExist) { // removed since it was opened
			return nil, err
		}
		names = append(names, more...)
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// readLink returns the target of the symbolic link e.
func readLink(e *store.Entry) (Name, error) {
	target := make([]byte, unix.PathMax)
	n, err := unix.Readlinkat(int(e.Dir.Fd()), e.Name, target)
	if err != nil {
		return "", &fs.PathError{Op: "readlink", Path: path.Join(e.Dir.Name(), e.Name), Err: err}
	}
	return Name(target[:n]), nil
}

package store

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/cryptfile"
	"github.com/tdefs/tdefs/keys"
)

// StagingName is the directory in which a re-key makes its copies.
const StagingName = "staging"

// The names in it by which a file with several hard links is replaced.
const (
	linkedCopy = "linked"
	linkedPlan = "linked.plan" // the old file's id, then its paths, each ended by NUL
	linkedNext = "linked.next" // whatever is about to be renamed
)

// Staging opens the staging directory, and makes it if need be.
func (s *Store) Staging() (*os.File, error) {
	if err := unix.Mkdirat(int(s.dir.Fd()), StagingName, 0o700); err != nil && !errors.Is(err, unix.EEXIST) {
		return nil, withRemedy(fmt.Errorf("cannot make %s/%s: %w", s.path, StagingName, err), s.path)
	}
	return OpenAt(s.dir, StagingName, unix.O_RDONLY|unix.O_DIRECTORY, 0)
}

// ReplaceLinks puts the synced file name, in staging, under each of the paths of
// the file whose id is old. The store must be locked and not mounted. If it is
// cut short, the next lock of the store finishes it, so the names stay linked.
func (s *Store) ReplaceLinks(staging *os.File, name string, old keys.ID, paths []string) error {
	// A plan that cannot be carried out would keep the store from being mounted.
	for _, name := range paths {
		if err := s.checkReplaceable(staging, name); err != nil {
			return fmt.Errorf("replace %q: %w", name, err)
		}
	}
	dir := int(staging.Fd())
	if err := unix.Renameat(dir, name, dir, linkedCopy); err != nil {
		return err
	}
	plan, err := OpenAt(staging, linkedNext, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = plan.WriteString(old.String() + "\x00" + strings.Join(paths, "\x00") + "\x00")
	// The copy's name and the whole plan are durable before the plan takes effect.
	if err := errors.Join(err, plan.Sync(), plan.Close(), staging.Sync(), s.dir.Sync()); err != nil {
		return err
	}
	if err := unix.Renameat(dir, linkedNext, dir, linkedPlan); err != nil {
		return err
	}
	if err := s.followPlan(staging); err != nil {
		return err
	}
	return unix.Unlinkat(dir, linkedCopy, 0)
}

// RecoverStaging finishes an interrupted ReplaceLinks, and then removes the
// staging directory and the unfinished copies in it.
func (s *Store) RecoverStaging() error {
	staging, err := OpenAt(s.dir, StagingName, unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil {
		err = errors.Join(s.clearStaging(staging), staging.Close())
	}
	if err != nil {
		return fmt.Errorf("cannot clear up after a re-key in %s/%s: %w", s.path, StagingName, err)
	}
	return nil
}

func (s *Store) clearStaging(staging *os.File) error {
	if err := s.followPlan(staging); err != nil {
		return err
	}
	names, err := staging.Readdirnames(0)
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := unix.Unlinkat(int(staging.Fd()), name, 0); err != nil {
			return fmt.Errorf("remove %s: %w", name, err)
		}
	}
	return unix.Unlinkat(int(s.dir.Fd()), StagingName, unix.AT_REMOVEDIR)
}

// followPlan carries out the plan, if there is one, and removes it durably.
func (s *Store) followPlan(staging *os.File) error {
	file, err := OpenAt(staging, linkedPlan, unix.O_RDONLY|unix.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	plan, err := io.ReadAll(file)
	if err := errors.Join(err, file.Close(), staging.Sync()); err != nil {
		return err
	}
	fields := bytes.Split(bytes.TrimSuffix(plan, []byte{0}), []byte{0})
	var old keys.ID
	if err := old.UnmarshalText(fields[0]); err != nil {
		return fmt.Errorf("%s is damaged: %w", linkedPlan, err)
	}
	for _, name := range fields[1:] {
		if err := s.relink(staging, string(name), old); err != nil {
			return fmt.Errorf("replace %q: %w", name, err)
		}
	}
	if err := unix.Unlinkat(int(staging.Fd()), linkedPlan, 0); err != nil {
		return err
	}
	return staging.Sync()
}

// openParent opens the directory that holds a path of the data directory.
func (s *Store) openParent(name string) (int, error) {
	return unix.Openat2(int(s.Data().Fd()), path.Dir(name), &unix.OpenHow{
		Flags:   unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS,
	})
}

// checkReplaceable says why relink would be refused, if it would.
func (s *Store) checkReplaceable(staging *os.File, name string) error {
	fd, err := s.openParent(name)
	if err != nil {
		return err
	}
	defer unix.Close(fd) //nolint:errcheck // only looked at
	if err := unix.Faccessat(fd, ".", unix.W_OK, 0); err != nil {
		return err
	}
	var from, parent, file unix.Statx_t
	err = errors.Join(
		unix.Faccessat(fd, path.Base(name), unix.R_OK, 0),
		unix.Statx(int(staging.Fd()), ".", 0, unix.STATX_MNT_ID, &from),
		unix.Statx(fd, ".", 0, 0, &parent),
		unix.Statx(fd, path.Base(name), unix.AT_SYMLINK_NOFOLLOW, unix.STATX_MNT_ID, &file))
	switch {
	case err != nil:
		return err
	case (parent.Attributes|file.Attributes)&(unix.STATX_ATTR_IMMUTABLE|unix.STATX_ATTR_APPEND) != 0:
		return unix.EPERM
	case file.Mnt_id != from.Mnt_id || parent.Dev_major != from.Dev_major || parent.Dev_minor != from.Dev_minor:
		return unix.EXDEV
	}
	return nil
}

// relink puts the copy under one path, if that still holds the old file.
func (s *Store) relink(staging *os.File, name string, old keys.ID) error {
	fd, err := s.openParent(name)
	if errors.Is(err, unix.ENOENT) {
		return nil
	} else if err != nil {
		return err
	}
	parent := os.NewFile(uintptr(fd), path.Dir(name))
	defer parent.Close() //nolint:errcheck // a directory, synced below
	file, err := OpenAt(parent, path.Base(name), unix.O_RDONLY|unix.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	report, err := cryptfile.Inspect(cryptfile.OS(file), nil)
	if err := errors.Join(err, file.Close()); err != nil || !report.HasHeader || report.Header.File != old {
		return err
	}
	dir := int(staging.Fd())
	if err := unix.Unlinkat(dir, linkedNext, 0); err != nil && !errors.Is(err, unix.ENOENT) {
		return err
	}
	// A store that was copied meanwhile may have the plan without the copy.
	if err := unix.Linkat(dir, linkedCopy, dir, linkedNext, 0); errors.Is(err, unix.ENOENT) {
		return nil
	} else if err != nil {
		return err
	}
	if err := unix.Renameat(dir, linkedNext, fd, path.Base(name)); err != nil {
		return err
	}
	return parent.Sync()
}

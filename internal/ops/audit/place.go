package audit

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/mount"
)

// place is a path to which the cluster writes plaintext.
type place struct {
	check string
	what  string // such as "the WAL"
	path  string
	fix   string // how to bring it onto a tdefs mount
}

// checkPlace reports whether what is written to a place gets encrypted.
func (a *auditor) checkPlace(p place) {
	report := func(level Level, format string, args ...any) {
		a.add(Finding{level, p.check, p.path, fmt.Sprintf("%s, %s, ", p.what, p.path) + fmt.Sprintf(format, args...), p.fix})
	}
	path, err := resolve(p.path)
	var stat unix.Statx_t
	if err == nil {
		p.path = path
		stat, err = statNearest(path)
	}
	if err != nil {
		p.fix = "make it reachable, and audit again"
		report(Warning, "cannot be examined: %v", err)
		return
	}
	mount := a.mountOf(stat)
	switch {
	case mount.IsTdefs():
		if !slices.Contains(a.stores, mount.Source) {
			a.stores = append(a.stores, mount.Source)
		}
		if !slices.Contains(a.holds[mount.Source], p.what) {
			a.holds[mount.Source] = append(a.holds[mount.Source], p.what)
		}
		if slices.Contains([]string{"data_directory", "pg_wal", "tablespace"}, p.check) {
			a.busy[mount.Source] = true
		}
		report(OK, "is on the tdefs volume %s", mount.Source)
	case stat.Attributes&unix.STATX_ATTR_ENCRYPTED != 0:
		report(Warning, "is outside tdefs, under fscrypt, whose key tdefs cannot judge")
	case encryptedDevice(a.system, stat.Dev_major, stat.Dev_minor):
		report(Warning, "is outside tdefs, on dm-crypt, whose key tdefs cannot judge")
	case mount.Type == "tmpfs" || mount.Type == "ramfs":
		report(Warning, "is outside tdefs, in memory (%s), from where it may be swapped or copied", mount.Type)
	case strings.HasPrefix(mount.Type, "fuse.") || mount.Type == "ecryptfs":
		report(Warning, "is outside tdefs, on %s, which may or may not encrypt it", mount.Type)
	default:
		report(Leak, "is not on a tdefs mount")
	}
}

// mountOf returns the mount of a file's file system. It goes by the device
// rather than by the path, which a later mount may have covered.
func (a *auditor) mountOf(stat unix.Statx_t) mount.Entry {
	for _, mount := range a.mounts {
		if mount.Major == stat.Dev_major && mount.Minor == stat.Dev_minor {
			return mount
		}
	}
	return mount.Entry{}
}

// statNearest describes path or, if it is yet to be made, the directory in
// which it would be.
func statNearest(path string) (unix.Statx_t, error) {
	var stat unix.Statx_t
	for {
		// A dead FUSE mount would otherwise answer from the kernel's cache.
		err := unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_FORCE_SYNC, unix.STATX_TYPE, &stat)
		if !errors.Is(err, unix.ENOENT) || path == "/" {
			return stat, err
		}
		path = filepath.Dir(path)
	}
}

// maxLinks is the kernel's limit on the symbolic links in one path.
const maxLinks = 40

// resolve returns the absolute path that path leads to. Unlike
// filepath.EvalSymlinks, it follows a link whose target does not exist yet.
func resolve(path string) (string, error) {
	if !filepath.IsAbs(path) {
		dir, err := os.Getwd()
		if err != nil {
			return "", err
		}
		path = dir + "/" + path
	}
	done, rest := "/", strings.Split(path, "/")
	for links := 0; len(rest) > 0; {
		next := filepath.Join(done, rest[0])
		rest = rest[1:]
		target, err := os.Readlink(next)
		switch {
		case errors.Is(err, syscall.EINVAL) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission):
			done = next
			continue
		case err != nil:
			return "", errors.Unwrap(err)
		case links == maxLinks:
			return "", syscall.ELOOP
		case filepath.IsAbs(target):
			done = "/"
		}
		links++
		rest = append(strings.Split(target, "/"), rest...)
	}
	return done, nil
}

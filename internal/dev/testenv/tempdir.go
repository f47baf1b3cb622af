package testenv

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/dev/fusemount"
)

// tempRoot is not TMPDIR, which may be private or too long for a socket's path.
const tempRoot = "/tmp"

const immutableFlag = 0x10 // FS_IMMUTABLE_FL

// TempDir returns a new directory with a short path that every user can enter.
// When the test ends it is removed, mounts and immutable directories included.
func TempDir(t testing.TB) string {
	t.Helper()
	dir, err := makeTempDir()
	Must(t, err)
	t.Cleanup(func() {
		if err := removeTree(dir); err != nil {
			t.Error(err)
		}
	})
	return dir
}

// Mounted reports whether something, alive or dead, is mounted on dir.
func Mounted(t testing.TB, dir string) bool {
	t.Helper()
	mounts, err := mountsBeneath(dir)
	Must(t, err)
	return slices.ContainsFunc(mounts, func(m mount) bool { return m.point == dir })
}

func makeTempDir() (string, error) {
	dir, err := os.MkdirTemp(tempRoot, "tdefs")
	if err != nil {
		return "", err
	}
	return dir, os.Chmod(dir, 0o755)
}

func removeTree(dir string) error {
	if err := detachBeneath(dir); err != nil {
		return err
	}
	// A daemon whose mount was just detached may still be writing its last lines.
	var err error
	for range 5 {
		if err = os.RemoveAll(dir); err == nil {
			break
		}
		_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, _ error) error {
			if entry != nil && entry.IsDir() {
				makeRemovable(path)
			}
			return nil
		})
	}
	return err
}

// makeRemovable does its best; the removal that follows reports what is left.
func makeRemovable(dir string) {
	if fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0); err == nil {
		if flags, err := unix.IoctlGetUint32(fd, unix.FS_IOC_GETFLAGS); err == nil && flags&immutableFlag != 0 {
			_ = unix.IoctlSetPointerInt(fd, unix.FS_IOC_SETFLAGS, int(flags&^immutableFlag))
		}
		_ = unix.Close(fd)
	}
	_ = os.Chmod(dir, 0o700)
}

// detachBeneath detaches every mount on or under dir, busy or not.
func detachBeneath(dir string) error {
	mounts, err := mountsBeneath(dir)
	if err != nil {
		return err
	}
	var errs []error
	for _, m := range mounts {
		errs = append(errs, fusemount.Detach(m.point))
	}
	// A failure matters only if the mount did not go with another one.
	if mounts, err = mountsBeneath(dir); err != nil || len(mounts) == 0 {
		return err
	}
	return fmt.Errorf("cannot unmount %s: %w", mounts[0].point, errors.Join(errs...))
}

type mount struct{ source, point, kind string }

var unescapeMount = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)

// mountsBeneath lists the calling thread's mounts on or under dir, newest
// first. It does not use the product's parser, which the tests are to check.
func mountsBeneath(dir string) ([]mount, error) {
	table, err := os.ReadFile("/proc/thread-self/mounts")
	if err != nil {
		return nil, err
	}
	var mounts []mount
	for line := range strings.Lines(string(table)) {
		if f := strings.Split(line, " "); len(f) > 2 && within(unescapeMount.Replace(f[1]), dir) {
			mounts = append(mounts, mount{source: f[0], point: unescapeMount.Replace(f[1]), kind: f[2]})
		}
	}
	slices.Reverse(mounts)
	return mounts, nil
}

func within(path, dir string) bool { return path == dir || strings.HasPrefix(path, dir+"/") }

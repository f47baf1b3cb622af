package mount

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/failure"
)

// A health check or a process on its way out keeps a mount busy for a moment.
const (
	busyTries = 15
	busyPause = 20 * time.Millisecond
)

// Find returns the tdefs mount, alive or dead, whose mount point is path.
func Find(path string) (Entry, error) {
	point, err := Resolve(path)
	if err != nil {
		return Entry{}, err
	}
	table, err := ReadTable()
	if err != nil {
		return Entry{}, err
	}
	m, ok := table.At(point)
	switch {
	case ok && m.IsTdefs():
		return m, nil
	case ok:
		return m, failure.New(failure.Failed, "%s is not a tdefs mount: its type is %s", point, m.Type)
	}
	notMounted := failure.New(failure.Failed, "%s is not a tdefs mount", point)
	for _, m := range table {
		if m.IsTdefs() && (m.Source == point || Within(point, m.Point)) {
			return m, notMounted.WithHint("give the mount point, %s", m.Point)
		}
	}
	return m, notMounted.WithHint("'findmnt -t %s' lists the tdefs mounts", Type)
}

// Unmount takes m out of this namespace. If it is busy, the error has the code
// failure.Busy and names its users. A lazy unmount would leave a database
// running on files that it can no longer reach by name.
func Unmount(m Entry) error {
	for try := 1; ; try++ {
		table, err := ReadTable()
		if err != nil {
			return err
		}
		if top, ok := table.At(m.Point); !ok || !top.SameFileSystem(m) {
			if slices.ContainsFunc(table, func(other Entry) bool { return other.Point == m.Point && other.SameFileSystem(m) }) {
				return failure.New(failure.Busy, "cannot unmount %s: %s is mounted over it", m.Point, top.Source).
					WithHint("unmount that first")
			}
			return nil // someone else was quicker
		}
		switch err := unmountOnce(m.Point); {
		case err == nil:
			return nil
		case !errors.Is(err, unix.EBUSY):
			return fmt.Errorf("cannot unmount %s: %w", m.Point, err)
		case try == busyTries:
			return busy(m, table)
		}
		time.Sleep(busyPause)
	}
}

func unmountOnce(point string) error {
	err := unix.Unmount(point, unix.UMOUNT_NOFOLLOW)
	if !errors.Is(err, unix.EPERM) {
		return err
	}
	helper, lookErr := exec.LookPath("fusermount3")
	if lookErr != nil {
		helper = "/bin/fusermount3"
	}
	cmd := exec.Command(helper, "-u", "--", point)
	cmd.Env = []string{"LC_ALL=C"} // its message is the only sign of EBUSY
	output, err := cmd.CombinedOutput()
	switch {
	case err == nil:
		return nil
	case errors.Is(err, os.ErrNotExist):
		return failure.WithHint(unix.EPERM, "run it as root, or install fusermount3 (package fuse3)")
	case bytes.HasSuffix(bytes.TrimSpace(output), []byte(" busy")):
		return unix.EBUSY
	}
	return failure.New(failure.Failed, "%s (%w)", bytes.TrimSpace(output), err).
		WithHint("run it as the user who mounted it, or as root")
}

func busy(m Entry, table Table) error {
	if users := Users(m); len(users) > 0 {
		others := ""
		if len(users) > maxNamed {
			users, others = users[:maxNamed], fmt.Sprintf(" and %d more", len(users)-maxNamed)
		}
		names := users[0].String()
		for _, user := range users[1:] {
			names += ", " + user.String()
		}
		return failure.New(failure.Busy, "cannot unmount %s: in use by %s%s", m.Point, names, others).
			WithHint("stop the database, or whatever else uses it, first")
	}
	for _, other := range table {
		if other.Point != m.Point && Within(other.Point, m.Point) {
			return failure.New(failure.Busy, "cannot unmount %s: %s is mounted beneath it", m.Point, other.Point).
				WithHint("unmount that first")
		}
	}
	return failure.New(failure.Busy, "cannot unmount %s: in use, but by no process that this user can see", m.Point).
		WithHint("look for another user's process, a container, a loop device or a listening socket")
}

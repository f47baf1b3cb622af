package check

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/fusefs"
	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/mount"
)

// withPlaintext calls use with a directory that shows the volume in the clear:
// its mount if it has one, and otherwise a read-only one for the occasion.
// use must stay on its goroutine, which may be the only one that sees that mount.
func (c *checker) withPlaintext(use func(root string)) error {
	if !c.Repair {
		err := c.store.LockReadOnly()
		if point := c.livePoint(); failure.CodeOf(err) == failure.Busy && point != "" {
			use(point)
			return nil
		} else if err != nil {
			return err
		}
	}
	point, err := os.MkdirTemp("", "tdefs-check-")
	if err != nil {
		return err
	}
	defer os.Remove(point) //nolint:errcheck // an empty directory
	return inPrivateNamespace(func() error {
		server, err := fusefs.Mount(point, fusefs.Options{
			Data: c.store.Data(), Keys: c.Keys, Source: c.store.Path(), ReadOnly: true,
			Logger: slog.New(slog.DiscardHandler), // it would only repeat the findings
		})
		if err != nil {
			return fmt.Errorf("cannot make a temporary mount: %w", err)
		}
		use(point)
		if err := unmount(point); err != nil {
			c.note(fmt.Sprintf("the temporary mount at %s could not be unmounted: %v", point, err))
			return nil
		}
		return server.Wait()
	})
}

func (c *checker) livePoint() string {
	table, _ := mount.ReadTable() // without it, there is no mount to use
	for _, m := range table.OfStore(c.store.Path()) {
		if m.Root == "/" {
			return m.Point
		}
	}
	return ""
}

func unmount(point string) error {
	err := unix.Unmount(point, unix.UMOUNT_NOFOLLOW)
	if errors.Is(err, unix.EPERM) {
		return exec.Command("fusermount3", "-u", "--", point).Run()
	}
	return err
}

// inPrivateNamespace runs work on a thread with a mount namespace of its own,
// where it may have one. No other process then sees the plaintext, and the
// mount goes with this process, however that ends.
func inPrivateNamespace(work func() error) error {
	done := make(chan error)
	go func() {
		// Left locked, the thread ends with the goroutine, and takes the namespace along.
		runtime.LockOSThread()
		if unix.Gettid() == os.Getpid() {
			// Except for the main thread. While this goroutine holds it, the next gets another.
			defer runtime.UnlockOSThread()
			done <- inPrivateNamespace(work)
			return
		}
		if unix.Unshare(unix.CLONE_NEWNS) == nil {
			// As a slave, the namespace passes no mount out, and pins none that the host unmounts.
			// Where this is refused, the mount is merely less private.
			_ = unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, "")
		}
		done <- work()
	}()
	return <-done
}

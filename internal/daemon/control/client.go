package control

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/mount"
	"github.com/tdefs/tdefs/internal/store"
)

const (
	// AnswerTimeout is how long a daemon may take over a trivial request.
	AnswerTimeout = 10 * time.Second
	// LingerTimeout is how long a mount may outlive its unmount before its
	// copies are looked for, and hiddenTimeout how long if none can be seen.
	LingerTimeout = 2 * time.Second
	hiddenTimeout = 30 * time.Second
)

// Query asks the daemon of a store about itself. The error is
// ErrNoDaemon if there is none.
func Query(ctx context.Context, store *store.Store) (Status, error) {
	ctx, cancel := context.WithTimeout(ctx, AnswerTimeout)
	defer cancel()
	return Get[Status](ctx, NewClient(store.Dir()), "/status")
}

// Preflight finds the usual reasons why a mount would fail, so that nobody is
// asked for a secret in vain. It clears a dead mount, and waits for a daemon
// that is making its last sync.
func Preflight(ctx context.Context, store *store.Store, point string) error {
	if status, err := Query(ctx, store); err == nil && !status.Closing {
		return failure.New(failure.Busy, "store %s is already mounted at %s (pid %d)", store.Path(), status.MountPoint, status.PID).
			WithHint("unmount it first, with 'tdefs unmount'")
	} else if err == nil {
		if err := store.WaitUnlocked(ctx); err != nil {
			return err
		}
	}
	_, err := mount.Prepare(point, store.Path())
	return err
}

// Unmount unmounts the tdefs mount at path, alive or dead, and returns once
// its store is synced and unlocked. The error has the code failure.Busy if the
// mount is in use, or lives on in another place.
func Unmount(ctx context.Context, path string) error {
	m, err := mount.Find(path)
	if err != nil {
		return err
	}
	store, err := store.Open(m.Source)
	if err != nil {
		// The store has been moved, or belongs to another namespace or user.
		dead := mount.Probe(m.Point) == mount.Dead
		if unmountErr := mount.Unmount(m); unmountErr != nil || dead {
			return unmountErr
		}
		return failure.WithHint(fmt.Errorf("unmounted %s, but cannot wait for its last sync: %w", m.Point, err),
			"the daemon syncs the store before it exits, and logs any failure")
	}
	defer store.Close() //nolint:errcheck // not locked
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	status, err := Query(ctx, store)
	if err != nil || status.Device != m.Device() || status.Closing {
		return unmountUnattended(ctx, store, m)
	}
	// A script may have deleted the directory of a temporary --keyring on purpose.
	if _, err := os.Stat(filepath.Dir(status.Keyring)); err == nil && status.KeyringAlarm.LastCopy() {
		return fmt.Errorf("unmounting %s would lose the volume: %w", m.Point, status.KeyringAlarm.Failure())
	}
	// Before the unmount, or the daemon might be gone with its result.
	result, err := NewClient(store.Dir()).Do(ctx, http.MethodGet, "/wait", nil)
	if err != nil {
		return unmountUnattended(ctx, store, m)
	}
	defer result.Close() //nolint:errcheck // only read
	if err := mount.Unmount(m); err != nil {
		return err
	}
	done := make(chan error, 1)
	go func() { done <- readResult(result, status) }()
	return awaitEnd(ctx, store, m, done)
}

func readResult(body io.Reader, status Status) error {
	var result Failure
	if err := json.NewDecoder(body).Decode(&result); err != nil {
		return failure.New(failure.Failed, "unmounted %s, but its daemon ended before confirming the last sync", status.MountPoint).
			WithHint("what applications had synced is safe; the next mount syncs the rest")
	}
	// Its end of this connection keeps the store's own file system busy, which
	// the caller may want to unmount next.
	awaitExit(status.PID)
	awaitExit(status.KeeperPID)
	if err := result.Err(); err != nil {
		return fmt.Errorf("unmounted %s, but: %w", status.MountPoint, err)
	}
	return nil
}

// awaitExit waits for a process that is about to end, but not for long.
func awaitExit(pid int) {
	pidfd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return
	}
	defer unix.Close(pidfd) //nolint:errcheck // only polled
	deadline := time.Now().Add(LingerTimeout)
	for again := true; again && time.Now().Before(deadline); {
		_, err := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, int(LingerTimeout.Milliseconds()))
		again = errors.Is(err, unix.EINTR)
	}
}

// awaitEnd waits for as long as the daemon is syncing, but not for a mount
// that lives on elsewhere.
func awaitEnd(ctx context.Context, store *store.Store, m mount.Entry, done <-chan error) error {
	for start := time.Now(); ; {
		select {
		case err := <-done:
			return err
		case <-time.After(LingerTimeout):
		}
		if err := livesOn(m); err != nil {
			return err
		}
		if status, err := Query(ctx, store); err == nil && !status.Closing && time.Since(start) > hiddenTimeout {
			return failure.New(failure.Busy, "unmounted %s, but a mount of it in another namespace keeps the store locked", m.Point).
				WithHint("stop the container or service that has it; the daemon (pid %d) then syncs the store and exits", status.PID)
		}
	}
}

func livesOn(m mount.Entry) error {
	point, holder, found := mount.Elsewhere(m)
	switch {
	case !found:
		return nil
	case holder == nil:
		return failure.New(failure.Busy, "unmounted %s, but it is still mounted at %s, so the store stays locked", m.Point, point).
			WithHint("unmount that too")
	}
	return failure.New(failure.Busy, "unmounted %s, but it is still mounted at %s in the namespace of %s, so the store stays locked", m.Point, point, holder).
		WithHint("stop that container or service; the daemon then syncs the store and exits")
}

// unmountUnattended does the daemon's part too, because it is dead or cannot
// be reached.
func unmountUnattended(ctx context.Context, store *store.Store, m mount.Entry) error {
	dead := mount.Probe(m.Point) == mount.Dead
	if err := mount.Unmount(m); err != nil {
		return err
	}
	// With a dead mount, whoever holds the lock now has nothing to do with it.
	if !dead {
		ctx, cancel := context.WithTimeout(ctx, hiddenTimeout)
		defer cancel()
		if store.WaitUnlocked(ctx) != nil {
			return cmp.Or[error](livesOn(m), failure.New(failure.Busy, "unmounted %s, but its daemon does not answer and keeps the store locked", m.Point).
				WithHint("see whether the tdefs process is stopped, or waits for the disk"))
		}
	}
	if m.ReadOnly() {
		return nil
	}
	if err := store.Sync(); err != nil {
		return fmt.Errorf("unmounted %s, but: %w", m.Point, err)
	}
	return nil
}

package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/flock"
	"github.com/tdefs/tdefs/internal/mount"
)

const (
	// lockTimeout covers a holder that is on its way out: a daemon that has
	// just been killed or unmounted, or InUse in another process.
	lockTimeout = time.Second
	lockPoll    = 10 * time.Millisecond
)

// Lock takes the store for this process alone, until Close. The error has the
// code failure.Busy if another process has it.
func (s *Store) Lock() error {
	if err := s.LockReadOnly(); err != nil {
		return err
	}
	return s.prepareForWriting()
}

// LockReadOnly is Lock for a holder that changes nothing, and works on
// read-only media.
func (s *Store) LockReadOnly() error {
	if err := s.acquire(); err != nil {
		return err
	}
	if s.Importing() {
		return failure.New(failure.Failed, "store %s is incomplete: an import into it has not finished", s.path).
			WithHint("run the same 'tdefs import' command again to finish it")
	}
	return nil
}

// LockForImport is Lock for import and key restore, which may use a store whose
// import is unfinished.
func (s *Store) LockForImport() error {
	if err := s.acquire(); err != nil {
		return err
	}
	return s.prepareForWriting()
}

// prepareForWriting deals with whatever the last holder left behind.
func (s *Store) prepareForWriting() error {
	s.readOnly = false
	// A killed holder's writes may be in the page cache only. What is read
	// from now on is taken to be durable, so it has to be.
	if err := s.Sync(); err != nil {
		return err
	}
	return s.RecoverStaging()
}

func (s *Store) acquire() error {
	err := flock.Wait(context.Background(), s.dir, lockTimeout)
	if errors.Is(err, flock.ErrHeld) {
		return s.busy()
	} else if err != nil {
		return fmt.Errorf("cannot lock store %s: %w", s.path, err)
	}
	s.locked, s.readOnly = true, true
	return nil
}

func (s *Store) busy() error {
	if table, err := mount.ReadTable(); err == nil {
		if mounts := table.OfStore(s.path); len(mounts) > 0 {
			return failure.New(failure.Busy, "store %s is already mounted at %s", s.path, mounts[0].Point).
				WithHint("unmount it first, with 'tdefs unmount'")
		}
	}
	return failure.New(failure.Busy, "store %s is in use by another tdefs process", s.path).
		WithHint("wait for that command to end; 'tdefs status' shows whether it is a mount in another namespace")
}

// InUse reports whether the store is locked, by any process.
func (s *Store) InUse() (bool, error) {
	// A descriptor of its own, or the probe would replace this Store's lock.
	probe, err := OpenAt(s.dir, ".", unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return false, err
	}
	defer probe.Close() //nolint:errcheck // only locked
	err = unix.Flock(int(probe.Fd()), unix.LOCK_SH|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return true, nil
	}
	if err != nil {
		return false, fmt.Errorf("cannot test the lock of store %s: %w", s.path, err)
	}
	return false, unix.Flock(int(probe.Fd()), unix.LOCK_UN)
}

// WaitUnlocked returns once no process has the store locked.
func (s *Store) WaitUnlocked(ctx context.Context) error {
	for {
		if inUse, err := s.InUse(); !inUse {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(lockPoll):
		}
	}
}

package fusefs

import (
	"errors"
	"log/slog"
	"sync"

	"github.com/tdefs/tdefs/internal/mount"
	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/keys"
)

// CreateVolume makes a store in dir, which must be absent or empty, and saves
// the new volume's keyring. The tdefs command looks for that in dir, under the
// name keyring.json, unless it is told otherwise.
func CreateVolume(dir string, keyring *keys.Unlocked) error {
	return store.Create(dir, nil, func(string) (keys.ID, error) {
		return keyring.Volume(), keyring.Save(keyring.Path())
	})
}

// VolumeOptions describes the mount of a volume. Its zero value is usable.
type VolumeOptions struct {
	ReadOnly bool
	// Logger defaults to slog.Default.
	Logger *slog.Logger
}

// Volume is a volume that this process serves.
type Volume struct {
	entry mount.Entry
	wait  func() error
}

// MountVolume locks the store in dir, finishes whatever a crash interrupted, and
// mounts it, as [Mount] describes. The caller must call Unmount or Wait.
//
// It is only the file system. The mount ends with this process, and has no
// control socket, so 'tdefs rekey' and 'tdefs key prune' refuse it as busy.
func MountVolume(dir, mountpoint string, keyring *keys.Unlocked, o VolumeOptions) (_ *Volume, err error) {
	s, err := store.Open(dir)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.Close())
		}
	}()
	if err := s.CheckID(keyring.Volume()); err != nil {
		return nil, err
	}
	lock := s.Lock
	if o.ReadOnly {
		lock = s.LockReadOnly
	}
	if err := lock(); err != nil {
		return nil, err
	}
	// Until the store was locked, the current generation could still be pruned.
	if err := keyring.Reload(); err != nil {
		return nil, err
	}
	point, err := mount.Prepare(mountpoint, s.Path())
	if err != nil {
		return nil, err
	}
	server, err := Mount(point, Options{Data: s.Data(), Keys: keyring.Set(), Source: s.Path(), ReadOnly: o.ReadOnly, Logger: o.Logger})
	if err != nil {
		return nil, err
	}
	v := &Volume{wait: sync.OnceValue(func() error { return errors.Join(server.Wait(), s.Close()) })}
	v.entry, _ = mount.Find(point) // if it is gone already, Unmount has only to wait
	return v, nil
}

// Unmount unmounts the volume and calls Wait. If a process is using the volume,
// it stays mounted and the error names the process.
func (v *Volume) Unmount() error {
	if err := mount.Unmount(v.entry); err != nil {
		return err
	}
	return v.Wait()
}

// Wait returns once the volume has been unmounted, by anyone, and its store is
// synced and unlocked.
func (v *Volume) Wait() error { return v.wait() }

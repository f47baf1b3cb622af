package volume

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/tdefs/tdefs/internal/daemon"
	"github.com/tdefs/tdefs/internal/daemon/control"
	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/mount"
	"github.com/tdefs/tdefs/internal/store"
)

// exitTimeout is how long a daemon whose mount is gone may take to release its store.
const exitTimeout = 30 * time.Second

// State says whether a volume is mounted.
type State string

// The states of a volume.
const (
	Unmounted State = "unmounted"
	Mounted   State = "mounted"
	Dead      State = "dead" // in the mount table, but all its processes are gone
)

// Mount is a volume's state, and its line of the mount table if it has one.
type Mount struct {
	mount.Entry
	State State
}

// Options are the choices for a new mount.
type Options struct {
	Preload bool   // offer the direct path
	Context string // the SELinux label of every file
}

// Find returns the volume's mount.
func (v *Volume) Find() (Mount, error) {
	table, err := mount.ReadTable()
	if err != nil {
		return Mount{}, err
	}
	return v.FindIn(table)
}

// FindIn tells a live mount from a dead one by the store's lock, since a
// request to the mount could hang.
func (v *Volume) FindIn(table mount.Table) (Mount, error) {
	m, ok := table.At(v.Point)
	if !ok {
		return Mount{State: Unmounted}, nil
	}
	if !m.IsTdefs() || m.Source != v.Store {
		return Mount{}, failure.WithHint(fmt.Errorf("%s is mounted at %s in its place", m.Source, m.Point),
			"unmount that, and give each plugin a --mount-dir of its own")
	}
	store, err := store.Open(v.Store)
	if err != nil && v.root.Sized {
		return Mount{m, Dead}, nil // its file system has shut down, and must be mounted again
	} else if err != nil {
		return Mount{}, err
	}
	defer store.Close() //nolint:errcheck // not locked
	if inUse, err := store.InUse(); !inUse {
		return Mount{m, Dead}, err
	}
	return Mount{m, Mounted}, nil
}

// Mount mounts the volume unless it is mounted, and replaces a dead mount. The
// caller must Settle the volume if it fails.
func (v *Volume) Mount(ctx context.Context, key Key, options Options) error {
	m, err := v.Find()
	if err != nil {
		return err
	}
	if m.State == Unmounted {
		if err := v.clearMountDir(); err != nil {
			return err
		}
		return v.startDaemon(ctx, key, options)
	}
	switch mount.Probe(v.Point) {
	case mount.Hung:
		return failure.WithHint(errors.New("its process does not answer"), "see 'tdefs status %s'", v.Store)
	case mount.Dead:
		v.root.Logger.Warn("replacing a dead mount; restart the containers that use it", "volume", v.Name)
		return v.startDaemon(ctx, key, options)
	}
	return nil
}

func (v *Volume) startDaemon(ctx context.Context, key Key, options Options) error {
	unlocked, err := v.Unlock(ctx, key)
	if err != nil {
		return err
	}
	defer Wipe(unlocked)
	if m, err := v.Find(); err != nil {
		return err
	} else if m.State == Unmounted {
		if err := os.MkdirAll(v.Point, 0o711); err != nil {
			return err
		}
	}
	if err := v.attach(ctx); err != nil {
		return err
	}
	store, err := store.Open(v.Store)
	if err != nil {
		return err
	}
	defer store.Close() //nolint:errcheck // not locked
	if err := control.Preflight(ctx, store, v.Point); err != nil {
		return err
	}
	config := daemon.Config{Store: v.Store, MountPoint: v.Point, Preload: options.Preload, Context: options.Context, Version: v.root.Version}
	if v.root.Sized {
		config.Keyring, config.LogFile = v.KeyringPath(), v.path(daemon.LogName)
	}
	status, err := daemon.StartWith(ctx, config, unlocked.Set(), v.root.Launch)
	if err != nil {
		return err
	}
	v.root.Logger.Info("mounted", "volume", v.Name, "pid", status.PID, "log", status.LogFile)
	for _, warning := range status.Warnings {
		v.root.Logger.Warn(warning, "volume", v.Name)
	}
	return nil
}

// Daemon asks a mounted volume's daemon about itself.
func (v *Volume) Daemon(ctx context.Context) (control.Status, error) {
	store, err := store.Open(v.Store)
	if err != nil {
		return control.Status{}, err
	}
	defer store.Close() //nolint:errcheck // not locked
	return control.Query(ctx, store)
}

// Settle unmounts the volume unless it has users or an open file.
func (v *Volume) Settle(ctx context.Context) (inUse bool, err error) {
	ctx = context.WithoutCancel(ctx)
	m, err := v.Find()
	if err != nil {
		return false, err
	}
	if m.State != Unmounted {
		if inUse, err := v.root.InUse(v, m); err != nil || inUse {
			return true, err
		}
		if inUse, err := v.unmount(ctx); err != nil || inUse {
			return inUse, err
		}
	}
	if err := v.clearMountDir(); err != nil {
		return false, err
	}
	return false, v.detach(ctx)
}

func (v *Volume) unmount(ctx context.Context) (inUse bool, err error) {
	unmountErr := control.Unmount(ctx, v.Point)
	busy := failure.CodeOf(unmountErr) == failure.Busy
	switch m, err := v.Find(); {
	case err != nil:
		return false, err
	case m.State != Unmounted && busy:
		return true, nil
	case m.State != Unmounted:
		return true, unmountErr
	}
	v.root.Logger.Info("unmounted", "volume", v.Name)
	if err := v.clearMountDir(); err != nil || !busy {
		return false, errors.Join(unmountErr, err)
	}
	// Another namespace kept a copy of the mount, which has just gone with the mount point.
	store, err := store.Open(v.Store)
	if err != nil {
		return false, err
	}
	defer store.Close() //nolint:errcheck // not locked
	ctx, cancel := context.WithTimeout(ctx, exitTimeout)
	defer cancel()
	if store.WaitUnlocked(ctx) != nil {
		return false, unmountErr
	}
	return false, nil
}

// clearMountDir removes the claims, and the bare mount point, so that no engine
// can hand it to a container. It never descends into the mount point.
func (v *Volume) clearMountDir() error {
	_ = mount.Unguard(v.Point) // if that matters, the removal fails
	dir := filepath.Dir(v.Point)
	for _, path := range []string{v.ClaimsPath(), v.ClaimsPath() + ".new", v.Point, dir} {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return failure.WithHint(err, "whatever is in %s is not encrypted; move it away", dir)
		}
	}
	return nil
}

// IsBind returns a test for whether a mount shows the file system of own, the
// volume's mount, in another place, as a container's does.
//
// Copies of own itself do not count. Every service with a mount namespace has
// one, and so has a container that is given the host's whole tree; they differ
// in the start of the path but not in its end.
func (v *Volume) IsBind(own mount.Entry) func(mount.Entry) bool {
	ending := "/" + v.Name + "/" + pointName
	return func(m mount.Entry) bool { return m.SameFileSystem(own) && !strings.HasSuffix(m.Point, ending) }
}

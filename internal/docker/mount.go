package docker

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/tdefs/tdefs/internal/daemon"
	"github.com/tdefs/tdefs/internal/daemon/control"
	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/mount"
	"github.com/tdefs/tdefs/internal/store"
)

// exitPatience is how long a daemon whose mount is gone may take to release its store.
const exitPatience = 30 * time.Second

type mountState string

const (
	unmounted mountState = "unmounted"
	served    mountState = "mounted"
	dead      mountState = "dead"
)

type foundMount struct {
	mount.Entry
	state mountState
}

func (v *dockerVolume) claims() (claims, error) { return loadClaims(v.claimsPath(), v.plugin.started) }

func (v *dockerVolume) findMount() (foundMount, error) {
	table, err := mount.ReadTable()
	if err != nil {
		return foundMount{}, err
	}
	return v.mountIn(table)
}

// mountIn tells a live mount from a dead one by the store's lock, since a
// request to the mount could hang.
func (v *dockerVolume) mountIn(table mount.Table) (foundMount, error) {
	m, ok := table.At(v.mountpoint)
	if !ok {
		return foundMount{state: unmounted}, nil
	}
	if !m.IsTdefs() || m.Source != v.store {
		return foundMount{}, failure.WithHint(fmt.Errorf("%s is mounted at %s in its place", m.Source, m.Point),
			"unmount that, and give each plugin a --mount-dir of its own")
	}
	store, err := store.Open(v.store)
	if err != nil {
		return foundMount{}, err
	}
	defer store.Close() //nolint:errcheck // not locked
	if inUse, err := store.InUse(); !inUse {
		return foundMount{m, dead}, err
	}
	return foundMount{m, served}, nil
}

// acquire mounts the volume if need be, and records a claim on it.
func (v *dockerVolume) acquire(ctx context.Context, id string, by engine) error {
	if len(id) > maxMountID {
		return fmt.Errorf("the mount id is longer than the limit of %d bytes", maxMountID)
	}
	if err := v.checkExists(); err != nil {
		return err
	}
	held, err := v.ensureMounted(ctx)
	if err == nil && len(held) >= maxClaims {
		err = fmt.Errorf("it is already mounted %d times, which is the limit", maxClaims)
	}
	if err == nil {
		err = ctx.Err() // a caller that has given up sends no Unmount
	}
	if err == nil {
		err = append(held, claim{ID: id, Made: time.Now(), Engine: by}).save(v.claimsPath())
	}
	if err != nil {
		_, _ = v.settle(ctx) // the sweep tries again, and reports
		return fmt.Errorf("cannot mount volume %s: %w", v.name, err)
	}
	return nil
}

// ensureMounted returns the claims that still count. Those on a dead mount do,
// as their containers have yet to stop.
func (v *dockerVolume) ensureMounted(ctx context.Context) (claims, error) {
	m, err := v.findMount()
	if err != nil {
		return nil, err
	}
	if m.state == unmounted {
		if err := v.clearMountDir(); err != nil {
			return nil, err
		}
		return nil, v.startDaemon(ctx)
	}
	switch mount.Probe(v.mountpoint) {
	case mount.Hung:
		return nil, failure.WithHint(errors.New("its process does not answer"), "see 'tdefs status %s'", v.store)
	case mount.Dead:
		v.plugin.Logger.Warn("replacing a dead mount; restart the containers that use it", "volume", v.name)
		if err := v.startDaemon(ctx); err != nil {
			return nil, err
		}
	}
	return v.claims()
}

func (v *dockerVolume) startDaemon(ctx context.Context) error {
	store, err := store.Open(v.store)
	if err != nil {
		return err
	}
	defer store.Close() //nolint:errcheck // not locked
	unlocked, err := v.unlock(ctx, store)
	if err != nil {
		return err
	}
	if m, err := v.findMount(); err != nil {
		return err
	} else if m.state == unmounted {
		if err := os.MkdirAll(v.mountpoint, 0o711); err != nil {
			return err
		}
	}
	if err := control.Preflight(ctx, store, v.mountpoint); err != nil {
		return err
	}
	status, err := daemon.Start(ctx, daemon.Config{Store: v.store, MountPoint: v.mountpoint, Version: v.plugin.Version}, unlocked.Set())
	if err != nil {
		return err
	}
	v.plugin.Logger.Info("mounted", "volume", v.name, "pid", status.PID, "log", status.LogFile)
	for _, warning := range status.Warnings {
		v.plugin.Logger.Warn(warning, "volume", v.name)
	}
	return nil
}

// release drops one claim of id, and unmounts the volume after its last. An id
// with no claim is no error: it may have lapsed.
func (v *dockerVolume) release(ctx context.Context, id string) error {
	if err := v.checkExists(); err != nil {
		return err
	}
	held, err := v.claims()
	if err == nil && len(held) > 0 {
		err = held.release(id).save(v.claimsPath())
	}
	if err == nil {
		_, err = v.settle(ctx)
	}
	if err != nil {
		return fmt.Errorf("cannot unmount volume %s: %w", v.name, err)
	}
	return nil
}

// settle unmounts the volume unless a claim, a container or an open file holds it.
func (v *dockerVolume) settle(ctx context.Context) (inUse bool, err error) {
	m, err := v.findMount()
	if err != nil {
		return false, err
	}
	if m.state == unmounted {
		return false, v.clearMountDir()
	}
	if held, err := v.claims(); err != nil || len(held) > 0 {
		return true, err
	}
	if m.state == served {
		if inUse, err := inContainer(m.Entry); err != nil || inUse {
			return true, err
		}
	}
	return v.unmount(context.WithoutCancel(ctx))
}

func (v *dockerVolume) unmount(ctx context.Context) (inUse bool, err error) {
	unmountErr := control.Unmount(ctx, v.mountpoint)
	busy := failure.CodeOf(unmountErr) == failure.Busy
	switch m, err := v.findMount(); {
	case err != nil:
		return false, err
	case m.state != unmounted && busy:
		return true, nil
	case m.state != unmounted:
		return true, unmountErr
	}
	v.plugin.Logger.Info("unmounted", "volume", v.name)
	if err := v.clearMountDir(); err != nil || !busy {
		return false, errors.Join(unmountErr, err)
	}
	// Another namespace kept a copy of the mount, which has just gone with the mount point.
	store, err := store.Open(v.store)
	if err != nil {
		return false, err
	}
	defer store.Close() //nolint:errcheck // not locked
	ctx, cancel := context.WithTimeout(ctx, exitPatience)
	defer cancel()
	if store.WaitUnlocked(ctx) != nil {
		return false, unmountErr
	}
	return false, nil
}

// clearMountDir removes the claims, and the bare mount point, so that no engine
// can hand it to a container. It never descends into the mount point.
func (v *dockerVolume) clearMountDir() error {
	_ = mount.Unguard(v.mountpoint) // if that matters, the removal fails
	for _, path := range []string{v.claimsPath(), v.claimsPath() + ".new", v.mountpoint, v.mountDir} {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return failure.WithHint(err, "whatever is in %s is not encrypted; move it away", v.mountDir)
		}
	}
	return nil
}

// sweep unmounts the volumes whose Unmount will never come, and clears up after
// those that were unmounted by hand.
func (p *Plugin) sweep(ctx context.Context) error {
	entries, err := os.ReadDir(p.MountDir)
	if err != nil || len(entries) == 0 {
		return err
	}
	table, err := mount.ReadTable()
	if err != nil {
		return err
	}
	for _, entry := range entries {
		v, err := p.volume(entry.Name())
		if err != nil || v.checkExists() != nil {
			continue
		}
		_, mounted := table.At(v.mountpoint)
		if held, _ := v.claims(); mounted && len(held) > 0 {
			continue
		}
		if unlock, _ := p.locks.try(v.name); unlock != nil {
			// Apart, so that one stuck volume holds up no other.
			go func() {
				defer unlock()
				if _, err := v.settle(ctx); err != nil {
					p.Logger.Warn("cannot unmount an unused volume", "volume", v.name, "error", err)
				}
			}()
		}
	}
	return nil
}

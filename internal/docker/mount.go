package docker

import (
	"context"
	"fmt"
	"time"

	"github.com/tdefs/tdefs/internal/mount"
	"github.com/tdefs/tdefs/internal/volume"
)

func (v *dockerVolume) claims() (claims, error) { return loadClaims(v.ClaimsPath(), v.plugin.started) }

// acquire mounts the volume if need be, and records a claim on it.
func (v *dockerVolume) acquire(ctx context.Context, id string, by caller) error {
	if len(id) > maxMountID {
		return fmt.Errorf("the mount id is longer than the limit of %d bytes", maxMountID)
	}
	if err := v.CheckExists(); err != nil {
		return err
	}
	if err := v.mountAndClaim(ctx, id, by); err != nil {
		_, _ = v.Settle(ctx) // the sweep tries again, and reports
		return fmt.Errorf("cannot mount volume %s: %w", v.Name, err)
	}
	return nil
}

// mountAndClaim keeps the claims on a dead mount, as their containers have yet to stop.
func (v *dockerVolume) mountAndClaim(ctx context.Context, id string, by caller) error {
	if err := v.Mount(ctx, v.key, volume.Options{Preload: v.preloads()}); err != nil {
		return err
	}
	if err := v.checkSeenBy(by); err != nil {
		return err
	}
	held, err := v.claims()
	switch {
	case err != nil:
		return err
	case len(held) >= maxClaims:
		return fmt.Errorf("it is already mounted %d times, which is the limit", maxClaims)
	case ctx.Err() != nil:
		return ctx.Err() // a caller that has given up sends no Unmount
	}
	return append(held, claim{ID: id, Made: time.Now(), Engine: by.engine}).save(v.ClaimsPath())
}

// release drops one claim of id, and unmounts the volume after its last. An id
// with no claim is no error: it may have lapsed.
func (v *dockerVolume) release(ctx context.Context, id string) error {
	if err := v.CheckExists(); err != nil {
		return err
	}
	held, err := v.claims()
	if err == nil && len(held) > 0 {
		err = held.release(id).save(v.ClaimsPath())
	}
	if err == nil {
		_, err = v.Settle(ctx)
	}
	if err != nil {
		return fmt.Errorf("cannot unmount volume %s: %w", v.Name, err)
	}
	return nil
}

// inUse reports whether a claim or a container holds a mounted volume.
func (p *Plugin) inUse(v *volume.Volume, m volume.Mount) (bool, error) {
	if held, err := loadClaims(v.ClaimsPath(), p.started); err != nil || len(held) > 0 {
		return true, err
	}
	if m.State == volume.Dead {
		return false, nil
	}
	return inContainer(v.IsBind(m.Entry))
}

// sweep unmounts the volumes whose Unmount will never come, and clears up after
// those that were unmounted by hand.
func (p *Plugin) sweep(ctx context.Context) error {
	active, err := p.volumes.Active()
	if err != nil || len(active) == 0 {
		return err
	}
	table, err := mount.ReadTable()
	if err != nil {
		return err
	}
	for _, v := range active {
		_, mounted := table.At(v.Point)
		if held, _ := loadClaims(v.ClaimsPath(), p.started); mounted && len(held) > 0 {
			continue
		}
		if unlock := v.TryLock(); unlock != nil {
			// Apart, so that one stuck volume holds up no other.
			go func() {
				defer unlock()
				if _, err := v.Settle(ctx); err != nil {
					p.Logger.Warn("cannot unmount an unused volume", "volume", v.Name, "error", err)
				}
			}()
		}
	}
	return nil
}

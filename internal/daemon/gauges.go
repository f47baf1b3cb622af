package daemon

import (
	"context"
	"fmt"

	"github.com/tdefs/tdefs/internal/daemon/metrics"
	"github.com/tdefs/tdefs/internal/disk"
	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/keys"
)

// warnAboutStore tells the log, and whoever mounts, what is unsafe about the
// place where the store lies.
func (d *daemon) warnAboutStore() {
	for _, warning := range d.store.Warnings() {
		d.log.Warn(warning)
		d.status.Warnings = append(d.status.Warnings, warning)
	}
}

// checkSpace fails the health check while a database can still be saved: the
// check's own block would fit until the very end.
func (d *daemon) checkSpace() error {
	if d.config.ReadOnly {
		return nil
	}
	space, err := disk.SpaceOf(d.store.Data())
	if err == nil {
		err = space.Shortage()
	}
	if err != nil {
		return fmt.Errorf("the store's file system: %w", err)
	}
	return nil
}

// volumeGauges returns the function that describes the volume at each scrape.
func (d *daemon) volumeGauges() func() metrics.Volume {
	retired := &census{scan: d.countRetired}
	return func() (v metrics.Volume) {
		v.Space, _ = disk.SpaceOf(d.store.Data()) // the health check reports a failure
		if d.config.Preload {
			v.Direct = new(d.server.Leases().Stats())
		}
		v.KeyringOK = d.keyring.Alarm() == nil
		if keyring := d.keyring.Newest(); keyring != nil {
			for _, generation := range keyring.Generations() {
				if generation.Current {
					v.KeyCreated = generation.Created
				}
			}
		}
		if set := d.server.Tree().Keys(); len(set.Generations()) == 1 {
			v.RetiredFiles = new(int64)
		} else {
			v.RetiredFiles = retired.count(set.Current(), changes{d.metrics.Removals(), metrics.Rekey(d.rekey.Progress())})
		}
		return v
	}
}

// countRetired reads the store directly, so it holds up no request.
func (d *daemon) countRetired(current keys.ID) (int64, error) {
	var files int64
	linked := map[keys.ID]bool{}
	err := store.HeaderScan{}.Run(context.Background(), d.store.Data(), func(s *store.Scanned) error {
		header := s.Report.Header
		if s.Err == nil && s.Report.Err == nil && s.Report.HasHeader && header.Generation != current && !linked[header.File] {
			files++
			if s.Stat.Nlink > 1 {
				linked[header.File] = true
			}
		}
		select {
		case <-d.unmounted:
			return context.Canceled
		default:
			return nil
		}
	})
	return files, err
}

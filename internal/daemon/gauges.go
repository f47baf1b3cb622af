package daemon

import (
	"fmt"

	"github.com/tdefs/tdefs/internal/daemon/metrics"
	"github.com/tdefs/tdefs/internal/disk"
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
	return func() (v metrics.Volume) {
		v.Space, _ = disk.SpaceOf(d.store.Data()) // the health check reports a failure
		return v
	}
}

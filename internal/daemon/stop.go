package daemon

import (
	"os"
	"os/signal"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/daemon/control"
	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/mount"
)

// catchSignals returns the signals that mean unmount. They are caught from the
// start, so that none leaves a dead mount behind.
func catchSignals() <-chan os.Signal {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, unix.SIGTERM, unix.SIGINT)
	// Neither a closed terminal nor a closed log pipe is a reason to stop.
	signal.Ignore(unix.SIGHUP, unix.SIGPIPE)
	return stop
}

// unmountWhenTold waits for a signal to either process, now or before a restart.
func (d *daemon) unmountWhenTold(signals <-chan os.Signal) {
	for {
		select {
		case <-d.unmounted:
			return
		case <-signals:
			d.link.Stop()
		case <-d.link.Stopping():
			d.unmountWhenFree()
		}
	}
}

func (d *daemon) unmountWhenFree() {
	d.log.Info("unmounting")
	err := mount.Unmount(d.mount)
	if failure.CodeOf(err) == failure.Busy {
		d.log.Warn("still mounted; it will be unmounted as soon as it is free", "error", err)
		err = mount.UnmountWhenFree(d.mount, d.unmounted)
	}
	if err != nil {
		d.log.Error("still mounted", "error", err)
		return
	}
	select {
	case <-d.unmounted:
	case <-time.After(control.LingerTimeout):
		d.log.Warn("unmounted, but still serving a bind mount or another namespace")
	}
}

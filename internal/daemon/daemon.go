package daemon

import (
	"cmp"
	"errors"
	"log/slog"
	"net/http"
	"os"
	"runtime"
	"sync"

	"github.com/tdefs/tdefs/fusefs"
	"github.com/tdefs/tdefs/internal/daemon/control"
	"github.com/tdefs/tdefs/internal/daemon/harden"
	"github.com/tdefs/tdefs/internal/daemon/keyguard"
	"github.com/tdefs/tdefs/internal/daemon/logfile"
	"github.com/tdefs/tdefs/internal/daemon/metrics"
	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/fusedev"
	"github.com/tdefs/tdefs/internal/keeper"
	"github.com/tdefs/tdefs/internal/mount"
	"github.com/tdefs/tdefs/internal/ops/rekey"
	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/keys"
)

// ServerCommand is the hidden command that must call RunServer.
const ServerCommand = "internal-server"

// minProcs is the least GOMAXPROCS that the server chooses for itself.
const minProcs = 8

// daemon is a mount's server. Apart from health, control and result, its fields do not change
// once it serves requests.
type daemon struct {
	config  Config
	status  control.Status
	link    *keeper.Link
	store   *store.Store
	server  *fusefs.Server
	mount   mount.Entry
	log     *slog.Logger
	logFile *logfile.Log
	metrics *metrics.Registry
	health  health
	keyring *keyguard.Guard

	// listening is set once the store's control socket is this mount's to remove.
	listening     bool
	control       controlServer
	metricsServer http.Server
	reloading     sync.Mutex

	// firstKeys are those it was started with; the server has the present ones.
	firstKeys *keys.Set
	rekey     *rekey.Engine

	// unmounted is closed when the mount has ended.
	unmounted chan struct{}
	// closed is closed when the store is unlocked and result is set.
	closed chan struct{}
	result error
}

// RunServer is the life of a server, which a keeper or an earlier server has
// started. It takes over the process: its signals, limits, umask and default
// logger. It returns the exit code, having reported any error to that process.
func RunServer(version string, args []string) int {
	signals := catchSignals()
	// A request's thread spends most of its time in the kernel. With few slots,
	// the runtime keeps taking them away and handing them on, at a wake-up each.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), minProcs))
	}
	hardening := harden.Daemon()
	link, err := keeper.Join(commands(args))
	if errors.Is(err, keeper.ErrNotStarted) {
		return refuseInternal(ServerCommand)
	}
	if err == nil {
		d := &daemon{link: link, unmounted: make(chan struct{}), closed: make(chan struct{})}
		if err = d.start(version, hardening); err == nil {
			go d.unmountWhenTold(signals)
			err = d.finish(d.server.Wait())
		}
	}
	link.Finish(encode(control.FailureOf(err)))
	return int(failure.CodeOf(err))
}

// start has three parts. mountFirst runs once for a mount, and takeOver in each
// later server. Both call serveFiles. startServices then runs in every server.
func (d *daemon) start(version string, hardening harden.Report) error {
	if err := d.loadState(); err != nil {
		return err
	}
	d.status.PID, d.status.Hardening = os.Getpid(), hardening
	if d.link.Origin == keeper.FirstStart {
		d.status.Version = d.config.Version
		if err := d.mountFirst(); err != nil {
			return errors.Join(err, d.release())
		}
	} else {
		d.status.Version, d.config.Version = version, version
		// After a failure here, the store and the mount are the next server's.
		if err := d.takeOver(); err != nil {
			return err
		}
	}
	d.startServices()
	return nil
}

// serveFiles mounts the file system, or takes it up where the last server left it.
func (d *daemon) serveFiles() (err error) {
	// First, so that no file is written under a keyring of which there is no copy.
	d.guardKeyring(d.firstKeys)
	options := fusefs.Options{
		Data: d.store.Data(), Keys: d.firstKeys, Source: d.store.Path(), ReadOnly: d.config.ReadOnly, Logger: d.log,
		Preload: d.config.Preload, Context: d.config.Context, Keeper: d.link,
	}
	if d.config.Metrics != "" {
		d.metrics = d.newRegistry()
		options.Wrap = d.metrics.Wrap
	}
	d.server, err = fusefs.Mount(d.status.MountPoint, options)
	return err
}

// startServices starts all that runs beside the file system, which is being
// served by now. None of it may end the mount by failing.
func (d *daemon) startServices() {
	d.rekey = &rekey.Engine{
		Store: d.store, Tree: d.server.Tree(), Log: d.log,
		Keyring: d.status.Keyring, Keep: d.keyring.Keep, Adopted: d.keepKeys, Mounted: true, ReadOnly: d.config.ReadOnly,
	}
	d.announce()
	d.serveMetrics()
	d.serveControl()
}

func (d *daemon) finish(err error) error {
	close(d.unmounted)
	if errors.Is(err, fusedev.ErrAborted) {
		err = failure.WithHint(err, "stop the database, and mount the volume again")
	}
	_ = d.metricsServer.Close() // its clients can only be told by hanging up
	d.health.stop()
	err = errors.Join(err, d.keyring.Close())
	// Closing the store syncs too, but the log and the socket are gone by then.
	if !d.config.ReadOnly {
		err = errors.Join(err, d.store.Sync())
	}
	if err != nil {
		d.log.Error("unmounted with an error", "error", err)
	} else {
		d.log.Info("unmounted")
	}
	d.result = cmp.Or(err, d.release())
	close(d.closed)
	d.control.drain()
	return d.result
}

// release gives up what the mount took. The lock goes last, so that the next
// daemon's socket and log cannot be touched.
func (d *daemon) release() error {
	if d.keyring != nil {
		_ = d.keyring.Close() // finish has reported its error, if there was a mount
	}
	d.link.Release()
	d.control.stopListening()
	if d.listening && !d.config.ReadOnly {
		control.Remove(d.store.Dir())
	}
	if d.logFile != nil {
		_ = d.logFile.Close() // a lost log line is no failure
	}
	if d.store == nil {
		return nil
	}
	return d.store.Close()
}

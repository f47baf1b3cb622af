package daemon

import (
	"cmp"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/blockcipher"
	"github.com/tdefs/tdefs/fusefs"
	"github.com/tdefs/tdefs/internal/daemon/control"
	"github.com/tdefs/tdefs/internal/daemon/harden"
	"github.com/tdefs/tdefs/internal/daemon/keyguard"
	"github.com/tdefs/tdefs/internal/daemon/logfile"
	"github.com/tdefs/tdefs/internal/daemon/metrics"
	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/mount"
	"github.com/tdefs/tdefs/internal/ops/rekey"
	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/keys"
)

// minProcs is the least GOMAXPROCS that the daemon chooses for itself.
const minProcs = 8

// daemon is one mount. Apart from health and result, its fields do not change
// once it serves requests.
type daemon struct {
	config  Config
	status  control.Status
	store   *store.Store
	server  *fusefs.Server
	mount   mount.Entry
	log     *slog.Logger
	logFile *logfile.Log
	metrics *metrics.Registry
	health  health
	keyring *keyguard.Guard

	controlSocket, metricsSocket net.Listener
	controlServer, metricsServer http.Server

	// firstKeys are those it was started with; the server has the present ones.
	firstKeys *keys.Set
	rekey     *rekey.Engine

	// unmounted is closed when the mount has ended.
	unmounted chan struct{}
	// closed is closed when the store is unlocked and result is set.
	closed chan struct{}
	result error
}

// Serve mounts a store in this process, calls ready once the mount answers,
// and returns when it has been unmounted and the store is synced and unlocked.
// It takes over the process: its signals, limits, umask and default logger.
func Serve(config Config, set *keys.Set, ready func(control.Status)) error {
	// Caught from the start, so that no signal leaves a dead mount behind.
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, unix.SIGTERM, unix.SIGINT)
	defer signal.Stop(stop)
	// Neither a closed terminal nor a closed log pipe is a reason to stop.
	signal.Ignore(unix.SIGHUP, unix.SIGPIPE)

	// A request's thread spends most of its time in the kernel. With few slots,
	// the runtime keeps taking them away and handing them on, at a wake-up each.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), minProcs))
	}

	d := &daemon{config: config, firstKeys: set, unmounted: make(chan struct{}), closed: make(chan struct{})}
	if err := d.start(); err != nil {
		return errors.Join(err, d.release())
	}
	d.log.Info("mounted", "store", d.store.Path(), "mountpoint", d.mount.Point, "cipher", set.Cipher().String(),
		"implementation", blockcipher.Implementation(), "read_only", config.ReadOnly, "version", config.Version, "pid", d.status.PID)
	d.log.Debug("hardened", "measures", d.status.Hardening)
	d.serveHTTP()
	ready(d.status)
	go d.unmountOnSignal(stop)
	return d.finish(d.server.Wait())
}

func (d *daemon) start() (err error) {
	set := d.firstKeys
	d.status = control.Status{
		PID: os.Getpid(), Version: d.config.Version, Started: time.Now(), ReadOnly: d.config.ReadOnly,
		Cipher: set.Cipher(), Generation: set.Current(), Hardening: harden.Daemon(),
	}
	if err := d.lockStore(); err != nil {
		return err
	}
	if d.status.MountPoint, err = mount.Prepare(d.config.MountPoint, d.store.Path()); err != nil {
		return err
	}
	if err := d.openLog(); err != nil {
		return err
	}
	d.warnAboutStore()
	if d.controlSocket, err = control.Listen(d.store.Dir(), d.config.ReadOnly); err != nil {
		return err
	}
	// Only now: a later change of the keyring finds the socket, and waits there.
	if err := d.checkKeysAreCurrent(); err != nil {
		return err
	}
	d.guardKeyring(set)
	options := fusefs.Options{Data: d.store.Data(), Keys: set, Source: d.store.Path(), ReadOnly: d.config.ReadOnly, Logger: d.log}
	if d.config.Metrics != "" {
		if err := d.listenForMetrics(); err != nil {
			return err
		}
		options.Wrap = d.metrics.Wrap
	}
	d.status.Guard, err = mount.Claim(d.status.MountPoint, d.store.Path(), func() (err error) {
		d.server, err = fusefs.Mount(d.status.MountPoint, options)
		return err
	})
	if err != nil {
		return explainMountError(err)
	}
	// The mount is up, so nothing may fail from here on. If someone has already
	// unmounted it, Wait returns at once.
	d.mount, _ = mount.Find(d.status.MountPoint)
	d.status.Device = d.mount.Device()
	return nil
}

func (d *daemon) lockStore() (err error) {
	if d.store, err = store.Open(d.config.Store); err != nil {
		return err
	}
	if err := d.store.CheckID(d.firstKeys.Volume()); err != nil {
		return err
	}
	d.status.Keyring = cmp.Or(d.config.Keyring, d.store.KeyringPath())
	if d.config.ReadOnly {
		return d.store.LockReadOnly()
	}
	if errors.Is(unix.Faccessat(int(d.store.Data().Fd()), ".", unix.W_OK, 0), unix.EROFS) {
		return failure.New(failure.Failed, "store %s is on a read-only file system", d.store.Path()).
			WithHint("mount it with --read-only")
	}
	return d.store.Lock()
}

// checkKeysAreCurrent closes the gap between unlocking the keyring and locking
// the store, in which the generation that new files would get might have been
// retired and pruned.
func (d *daemon) checkKeysAreCurrent() error {
	keyring, err := keys.Load(d.status.Keyring)
	if err != nil {
		return nil // it came from a pipe, or from a medium that has been taken away
	}
	if set := d.firstKeys; keyring.Current() != set.Current() ||
		slices.ContainsFunc(keyring.Generations(), func(g keys.Generation) bool { return !slices.Contains(set.Generations(), g.ID) }) {
		return failure.New(failure.Busy, "the keyring %s changed while the store was being mounted", d.status.Keyring).
			WithHint("try again")
	}
	return nil
}

func explainMountError(err error) error {
	if failure.HintOf(err) != "" {
		return err
	}
	switch access := unix.Access("/dev/fuse", unix.R_OK|unix.W_OK); {
	case errors.Is(access, unix.ENOENT):
		return failure.WithHint(err, "/dev/fuse is missing: run 'modprobe fuse', or give the container --device /dev/fuse")
	case access != nil:
		return failure.WithHint(err, "this user may not open /dev/fuse, whose usual mode is 0666")
	case os.Geteuid() != 0:
		return failure.WithHint(err, "an ordinary user needs fusermount3 (package fuse3) and write access to the mount point")
	case errors.Is(err, unix.EPERM):
		return failure.WithHint(err, "mounting needs CAP_SYS_ADMIN")
	}
	return err
}

// unmountOnSignal does not try again later when the mount is busy: the mount
// would then vanish at some far-off restart of the database.
func (d *daemon) unmountOnSignal(stop <-chan os.Signal) {
	for {
		select {
		case <-d.unmounted:
			return
		case sig := <-stop:
			d.log.Info("unmounting", "signal", unix.SignalName(sig.(unix.Signal)))
			if err := mount.Unmount(d.mount); err != nil {
				d.log.Warn("still mounted; signal again once the mount is free", "error", err)
				continue
			}
		}
		select {
		case <-d.unmounted:
		case <-time.After(control.LingerTimeout):
			d.log.Warn("unmounted, but still serving a bind mount or another namespace")
		}
	}
}

func (d *daemon) finish(err error) error {
	close(d.unmounted)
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
	d.stopControl()
	return d.result
}

// release gives up what start took. The lock goes last, so that the next
// daemon's socket and log cannot be touched.
func (d *daemon) release() error {
	for _, socket := range []net.Listener{d.controlSocket, d.metricsSocket} {
		if socket != nil {
			_ = socket.Close() // it may be closed already
		}
	}
	if d.keyring != nil {
		_ = d.keyring.Close() // finish has reported its error
	}
	if d.logFile != nil {
		_ = d.logFile.Close() // a lost log line is no failure
	}
	if d.store == nil {
		return nil
	}
	return d.store.Close()
}

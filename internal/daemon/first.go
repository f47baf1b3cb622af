package daemon

import (
	"cmp"
	"errors"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/blockcipher"
	"github.com/tdefs/tdefs/internal/daemon/control"
	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/mount"
	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/keys"
)

// mountFirst is the start of a mount's first server. What it does is done once,
// and what it takes is left with the keeper for every later server.
func (d *daemon) mountFirst() (err error) {
	set := d.firstKeys
	d.status.Started, d.status.ReadOnly, d.status.Cipher = time.Now(), d.config.ReadOnly, set.Cipher()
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
	if err := d.listenForCommands(); err != nil {
		return err
	}
	// Only now: a later change of the keyring finds the socket, and waits there.
	if err := d.checkKeysAreCurrent(); err != nil {
		return err
	}
	if err := errors.Join(d.listenForMetrics(), d.keepStore()); err != nil {
		return err
	}
	if d.status.Guard, err = mount.Claim(d.status.MountPoint, d.store.Path(), d.serveFiles); err != nil {
		return explainMountError(err)
	}
	// The mount is up, so nothing may fail from here on. If someone has already
	// unmounted it, Wait returns at once.
	d.mount, _ = mount.Find(d.status.MountPoint)
	d.status.Device = d.mount.Device()
	d.keepState()
	d.log.Info("mounted", "store", d.store.Path(), "mountpoint", d.mount.Point, "cipher", set.Cipher().String(),
		"implementation", blockcipher.Implementation(), "read_only", d.config.ReadOnly, "version", d.config.Version,
		"pid", d.status.PID, "keeper_pid", d.link.KeeperPID())
	d.log.Debug("hardened", "measures", d.status.Hardening)
	return nil
}

func (d *daemon) listenForCommands() error {
	socket, err := control.Listen(d.store.Dir(), d.config.ReadOnly)
	if err != nil {
		return err
	}
	defer socket.Close() //nolint:errcheck // the keeper has it
	d.listening = true
	if d.status.UncleanStart = socket.FoundStale; socket.FoundStale {
		d.log.Warn("the last mount of this store did not end cleanly: its processes were killed, or the machine went down")
	}
	if socket.FileError != nil {
		d.log.Warn("cannot make the control socket in the store; it has an abstract name, which only this network namespace can reach",
			"address", socket.Addr().String(), "error", socket.FileError)
	}
	return d.link.Keep(keptControl, socket)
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

package daemon

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/cryptfile"
	"github.com/tdefs/tdefs/internal/mount"
	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/tweak"
)

const (
	// ProbeCommand is the hidden command that must call ProbeMount.
	ProbeCommand = "internal-probe"

	healthTimeout = 20 * time.Second
	// healthInterval bounds the syncs that clients can cause.
	healthInterval = time.Second
	// healthName is the test file's name in the store's top directory.
	healthName = "health.tmp"
)

// health runs one check at a time, however many clients ask.
type health struct {
	flight singleflight.Group

	mu      sync.Mutex // held during a check; guards the fields below
	stopped bool
	checked time.Time
	result  error
}

// stop waits for the running check, and allows no more.
func (h *health) stop() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.stopped, h.result = true, errors.New("unmounted")
}

func (d *daemon) handleHealth(w http.ResponseWriter, _ *http.Request) {
	err := fmt.Errorf("the check has not finished in %s", healthTimeout)
	select {
	case result := <-d.health.flight.DoChan("", func() (any, error) { return nil, d.checkHealth() }):
		err = result.Err
	case <-time.After(healthTimeout):
	}
	if err = errors.Join(d.checkKeyring(), err); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}

func (d *daemon) checkHealth() error {
	h := &d.health
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.stopped || time.Since(h.checked) < healthInterval {
		return h.result
	}
	err := errors.Join(d.checkMount(), d.checkStore(), d.checkSpace())
	switch {
	case err != nil && h.result == nil:
		d.log.Error("the health check fails", "error", err)
	case err == nil && h.result != nil:
		d.log.Info("the health check passes again")
	}
	h.checked, h.result = time.Now(), err
	return err
}

// checkMount asks from another process; mount.Probe says why.
func (d *daemon) checkMount() error {
	ctx, cancel := context.WithTimeout(context.Background(), healthTimeout)
	defer cancel()
	// This very binary, even if an upgrade has replaced the file.
	cmd := exec.CommandContext(ctx, "/proc/self/exe", ProbeCommand, d.mount.Point, d.status.Device)
	cmd.Env = daemonEnvironment()
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("the mount: %s (%w)", bytes.TrimSpace(output), err)
	}
	return nil
}

// ProbeMount checks that the mount with a device number is at point, and that
// requests pass through the kernel to its daemon and on to the store.
func ProbeMount(point, wantDevice string) error {
	m, err := mount.Find(point)
	if err != nil {
		return err
	}
	if m.Device() != wantDevice {
		return fmt.Errorf("%s now holds another mount, of %s", point, m.Source)
	}
	if state := mount.Probe(point); state != mount.Alive {
		return fmt.Errorf("%s is %s", point, state)
	}
	return nil
}

// checkStore takes a block through the cipher to the disk and back. The file
// is outside data/, where not even a directory's time changes.
func (d *daemon) checkStore() error {
	check := d.roundTrip
	if d.config.ReadOnly {
		check = d.listData
	}
	if err := check(); err != nil {
		return fmt.Errorf("the store: %w", err)
	}
	return nil
}

func (d *daemon) listData() error {
	dir, err := store.OpenAt(d.store.Data(), ".", unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer dir.Close() //nolint:errcheck // only read
	if _, err := dir.Readdirnames(1); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

func (d *daemon) roundTrip() error {
	backing, err := d.namelessFile()
	if err != nil {
		return err
	}
	file, err := cryptfile.OpenStaged(cryptfile.OS(backing), d.server.Tree().Keys())
	if err != nil {
		return errors.Join(err, backing.Close())
	}
	defer file.Close() //nolint:errcheck // its content is of no further use
	written, read := make([]byte, tweak.BlockSize), make([]byte, tweak.BlockSize)
	_, _ = rand.Read(written) // it never fails
	if _, err := file.WriteAt(written, 0); err != nil {
		return err
	}
	if err := backing.Sync(); err != nil {
		return err
	}
	// Otherwise the read would come from the page cache.
	if err := unix.Fadvise(int(backing.Fd()), 0, 0, unix.FADV_DONTNEED); err != nil {
		return err
	}
	if _, err := file.ReadAt(read, 0); err != nil {
		return err
	}
	if !bytes.Equal(read, written) {
		return errors.New("a block read back differs from what was written")
	}
	return nil
}

func (d *daemon) namelessFile() (*os.File, error) {
	dir := d.store.Dir()
	f, err := store.OpenAt(dir, ".", unix.O_RDWR|unix.O_TMPFILE, 0o600)
	if !errors.Is(err, unix.EOPNOTSUPP) {
		return f, err
	}
	_ = unix.Unlinkat(int(dir.Fd()), healthName, 0) // left by a crash, if present
	if f, err = store.OpenAt(dir, healthName, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL, 0o600); err == nil {
		_ = unix.Unlinkat(int(dir.Fd()), healthName, 0) // or else by the next check
	}
	return f, err
}

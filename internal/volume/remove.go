package volume

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/mount"
	"github.com/tdefs/tdefs/internal/store"
)

const (
	// discardPrefix marks a directory that is no volume, and that the next start destroys.
	discardPrefix = ".discard-"
	// deleteTimeout is how long Remove waits for the data to go. Podman gives a call 5 s.
	deleteTimeout = 3 * time.Second
)

func (r *Root) discardPath() string { return filepath.Join(r.Dir, discardPrefix+rand.Text()) }

// Remove destroys the volume. When it returns the keyring is gone, though a
// large volume's ciphertext may still be being deleted.
func (v *Volume) Remove(ctx context.Context) error {
	if err := v.CheckExists(); err != nil {
		return err
	}
	discarded, err := v.discard(ctx)
	if err == nil {
		err = destroyKeyring(discarded)
	}
	if err != nil {
		return fmt.Errorf("cannot remove volume %s: %w", v.Name, err)
	}
	v.root.Logger.Info("removed", "volume", v.Name)
	deleted := make(chan struct{})
	go func() {
		defer close(deleted)
		if err := os.RemoveAll(discarded); err != nil {
			v.root.Logger.Error("cannot delete a removed volume's data; the next start tries again", "error", err)
		}
	}()
	select {
	case <-deleted:
	case <-time.After(deleteTimeout):
	}
	return nil
}

// discard renames an unused volume for good, which is the point of no return.
func (v *Volume) discard(ctx context.Context) (string, error) {
	if inUse, err := v.Settle(ctx); err != nil {
		return "", err
	} else if inUse {
		return "", failure.New(failure.Busy, "it is in use").
			WithHint("stop its containers; if none runs, release it with 'tdefs unmount'")
	}
	table, err := mount.ReadTable()
	if err != nil {
		return "", err
	}
	for _, m := range table {
		if mount.Within(m.Point, v.Dir) {
			return "", fmt.Errorf("another file system is mounted at %s", m.Point)
		}
	}
	// A store too damaged to open cannot be in use, and must be removable.
	if store, err := store.Open(v.Store); err == nil {
		defer store.Close() //nolint:errcheck // only locked
		if err := store.LockReadOnly(); err != nil {
			return "", err
		}
	}
	discarded := v.root.discardPath()
	if err := os.Rename(v.Dir, discarded); err != nil {
		return "", err
	}
	// Otherwise a crash could bring the volume back without its keyring.
	return discarded, syncDir(v.root.Dir)
}

// destroyKeyring durably deletes a volume's keyring, and any copy of it that an
// interrupted update left.
func destroyKeyring(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if !strings.Contains(entry.Name(), store.KeyringName) || entry.IsDir() {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		if entry.Type().IsRegular() {
			// Best effort: a full copy-on-write file system refuses it.
			_ = overwrite(path)
		}
		if err := os.Remove(path); err != nil {
			return err
		}
	}
	return syncDir(dir)
}

// overwrite zeroes a file in place, unless it has another link: that may be a backup's.
func overwrite(path string) error {
	const limit = 16 << 20 // far above any keyring's size
	f, err := os.OpenFile(path, os.O_WRONLY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	var st unix.Stat_t
	if err = unix.Fstat(int(f.Fd()), &st); err == nil && st.Nlink == 1 {
		_, err = f.Write(make([]byte, min(st.Size, limit)))
	}
	return errors.Join(err, f.Sync(), f.Close())
}

// leftovers lists the volumes that an earlier process was making or destroying.
// It must be called before the first request, which may add one in the making.
func (r *Root) leftovers() ([]string, error) {
	entries, err := os.ReadDir(r.Dir)
	var dirs []string
	for _, entry := range entries {
		if entry.IsDir() && strings.HasPrefix(entry.Name(), discardPrefix) {
			dirs = append(dirs, filepath.Join(r.Dir, entry.Name()))
		}
	}
	return dirs, err
}

func (r *Root) finishRemoving(dirs []string, step func(string) error) {
	for _, dir := range dirs {
		if err := step(dir); err != nil {
			r.Logger.Error("cannot finish removing a volume", "error", err)
		}
	}
}

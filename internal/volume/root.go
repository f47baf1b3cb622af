package volume

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/flock"
	"github.com/tdefs/tdefs/internal/mount"
)

// Config describes a root.
type Config struct {
	Dir string
	// MountDir holds the mount points. It defaults to a directory in
	// MountDirParent that is named after Dir.
	MountDir, MountDirParent string
	// Sized gives each volume a file system of its own, which enforces its size.
	Sized bool
	// InUse reports whether a mounted volume has users.
	InUse func(*Volume, Mount) (bool, error)
	// Launch starts a volume's daemon.
	Launch func(*exec.Cmd) error
	// Command names the front in the key log. It defaults to the program's name.
	Command string
	Version string // the release that the daemons report
	Logger  *slog.Logger
}

// Root is a directory of volumes, which only this process may change.
type Root struct {
	Config
	lock      *os.File
	names     nameLocks
	stretches *semaphore.Weighted
}

// Open makes and locks a root, and finishes any removal that was cut short.
func Open(config Config) (*Root, error) {
	r := &Root{Config: config, stretches: semaphore.NewWeighted(maxStretches)}
	if err := r.makeDirs(); err != nil {
		return nil, err
	}
	if err := r.acquire(); err != nil {
		return nil, err
	}
	leftovers, err := r.leftovers()
	if err != nil {
		return nil, errors.Join(err, r.Close())
	}
	// The keyrings go at once, since a repeated removal reports that it is done.
	r.finishRemoving(leftovers, destroyKeyring)
	go r.finishRemoving(leftovers, os.RemoveAll)
	return r, nil
}

// Close unlocks the root. Mounted volumes keep running.
func (r *Root) Close() error { return r.lock.Close() }

// makeDirs makes the root and the mount directory, and spells them as the mount table does.
func (r *Root) makeDirs() (err error) {
	if r.Dir, err = privateDir(r.Dir); err != nil {
		return fmt.Errorf("cannot use the root: %w", err)
	}
	if r.MountDir == "" {
		sum := sha256.Sum256([]byte(r.Dir))
		r.MountDir = filepath.Join(r.MountDirParent, fmt.Sprintf("%x", sum[:6]))
	}
	if r.MountDir, err = privateDir(r.MountDir); err != nil {
		return fmt.Errorf("cannot use the mount directory: %w", err)
	}
	if mount.Within(r.MountDir, r.Dir) || mount.Within(r.Dir, r.MountDir) {
		return failure.New(failure.Usage, "the root %s and the mount directory %s overlap", r.Dir, r.MountDir).
			WithHint("keep them apart, or a backup of the root would hold plaintext")
	}
	return nil
}

func privateDir(path string) (string, error) {
	if err := os.MkdirAll(filepath.Dir(filepath.Clean(path)), 0o755); err != nil {
		return "", err
	}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return "", err
	}
	return mount.Resolve(path)
}

// acquire keeps a second front out, which would destroy the volumes that this one is making.
func (r *Root) acquire() (err error) {
	if r.lock, err = os.Open(r.Dir); err != nil {
		return err
	}
	// The process that is being replaced may be on its way out.
	if err = flock.Wait(context.Background(), r.lock, 2*time.Second); err == nil {
		return nil
	}
	_ = r.lock.Close()
	if errors.Is(err, flock.ErrHeld) {
		return failure.New(failure.Busy, "another plugin serves %s", r.Dir).WithHint("stop it, or choose another --root")
	}
	return fmt.Errorf("cannot lock %s: %w", r.Dir, err)
}

// List returns the volumes, by name.
func (r *Root) List() ([]*Volume, error) { return r.namedIn(r.Dir) }

// Active returns the volumes that are mounted, or were and are not yet settled.
func (r *Root) Active() ([]*Volume, error) { return r.namedIn(r.MountDir) }

func (r *Root) namedIn(dir string) ([]*Volume, error) {
	entries, err := os.ReadDir(dir)
	var volumes []*Volume
	for _, entry := range entries {
		if v, err := r.Volume(entry.Name()); err == nil && !errors.Is(v.CheckExists(), ErrNotExist) {
			volumes = append(volumes, v)
		}
	}
	return volumes, err
}

package backup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/mount"
	"github.com/tdefs/tdefs/internal/postgres"
)

// A Backup is a directory that should hold a backup, open for reading.
type Backup struct {
	path string
	root *os.Root
	// manifest is nil if there is none that can be read. Then fault is not.
	*manifest
	fault *Finding // what is wrong with the manifest, as far as shows without a key
	// unverified is set if the manifest was made up from the files.
	unverified bool
}

// Open reads a backup's manifest. One that is missing or damaged is no error
// here: Verify reports it.
func Open(dir string) (*Backup, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, fmt.Errorf("cannot open the backup: %w", err)
	}
	b := &Backup{root: root}
	if b.path, err = mount.Resolve(dir); err == nil {
		err = b.readManifest()
	}
	if err != nil {
		return nil, errors.Join(err, root.Close())
	}
	return b, nil
}

func (b *Backup) readManifest() error {
	// O_NONBLOCK, so that a FIFO in its place cannot hang the caller.
	f, err := b.root.OpenFile(manifestName, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err == nil {
		defer f.Close() //nolint:errcheck // only read
		b.manifest, err = parseManifest(f)
	}
	switch {
	case errors.Is(err, errNewerFormat):
		return failure.WithHint(fmt.Errorf("cannot read the manifest of %s: %w", b.path, err), "upgrade tdefs")
	case errors.Is(err, fs.ErrPermission):
		return failure.WithHint(fmt.Errorf("cannot read the backup %s: %w", b.path, err), "run this as root")
	case errors.Is(err, fs.ErrNotExist):
		b.fault = &Finding{manifestName, Missing, "the backup was interrupted, or this directory is not one"}
		if b.has(unfinishedName) {
			b.fault.Detail = "the backup was interrupted, or is still being made"
		} else if b.FromScript() {
			b.fault.Detail = "it was deleted, unless tdefs-basebackup made this backup"
		}
	case err != nil:
		b.fault = &Finding{manifestName, Changed, err.Error()}
	}
	return nil
}

func (b *Backup) has(name string) bool {
	_, err := b.root.Lstat(name)
	return err == nil
}

// FromScript reports whether the backup looks like a finished one of
// tdefs-basebackup, which writes no manifest.
func (b *Backup) FromScript() bool {
	return b.has(postgres.LabelFile) && !b.has(manifestName) && !b.has(unfinishedName)
}

// Path returns the backup's absolute path.
func (b *Backup) Path() string { return b.path }

// ClusterStore returns the backup's copy of the store that holds the data
// directory, whose keys Verify and Restore take. It is "" without a manifest.
func (b *Backup) ClusterStore() string {
	if b.manifest == nil {
		return ""
	}
	return filepath.Join(b.path, storeDir(b.Cluster))
}

// Close releases the directory.
func (b *Backup) Close() error { return b.root.Close() }

// KeyringDamaged reports whether what it takes to unlock ClusterStore is not as
// the manifest says.
func (b *Backup) KeyringDamaged(ctx context.Context) bool {
	dir := storeDir(b.Cluster)
	return slices.ContainsFunc(b.entries, func(e *entry) bool {
		if path.Dir(string(e.Path)) != dir {
			return false
		}
		f, err := b.root.OpenFile(string(e.Path), os.O_RDONLY|unix.O_NONBLOCK, 0)
		if err != nil {
			return true
		}
		defer f.Close() //nolint:errcheck // only read
		if e.Type != regular {
			return false
		}
		_, sum, err := stream(ctx, f, e.Size+1, discardContent)
		return err != nil || sum != e.SHA256
	})
}

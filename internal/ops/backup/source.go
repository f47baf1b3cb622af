package backup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"slices"

	"github.com/tdefs/tdefs/internal/daemon/control"
	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/mount"
	"github.com/tdefs/tdefs/internal/postgres"
	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/keys"
)

// A source is a store that is being backed up.
type source struct {
	*store.Store
	volume Volume
	dir    string         // in the backup
	daemon control.Status // zero if the store is not mounted

	// What it holds of the cluster, by paths in the backup.
	holdsData bool
	dataDir   string // if it holds the data directory
	walDir    string // if pg_wal leads here

	// generations are those of the keyring, as last read, oldest first.
	generations []keys.ID
}

func openSource(ctx context.Context, dir string, i int) (*source, error) {
	opened, err := store.Open(dir)
	if err != nil {
		return nil, err
	}
	s := &source{Store: opened, dir: storeDir(i)}
	if err := s.describe(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *source) describe(ctx context.Context) (err error) {
	if s.Importing() {
		return failure.New(failure.Failed, "store %s is incomplete: an import into it has not finished", s.Path()).
			WithHint("run the same 'tdefs import' command again to finish it")
	}
	if s.daemon, err = control.Query(ctx, s.Store); err != nil && !errors.Is(err, control.ErrNoDaemon) {
		return fmt.Errorf("store %s: %w", s.Path(), err)
	}
	s.volume = Volume{Store: Name(s.Path()), MountPoint: Name(s.daemon.MountPoint)}
	keyring, err := s.readKeyring()
	if err != nil {
		return err
	}
	if keyring == nil {
		s.volume.ID, err = s.ID()
		return err
	}
	s.volume.ID = keyring.Volume()
	return s.CheckID(s.volume.ID)
}

// readKeyring notes the generations of the keyring. It returns nil for one that
// is kept outside the store and is out of reach.
func (s *source) readKeyring() (*keys.Keyring, error) {
	s.generations = nil
	keyring, err := keys.Load(s.KeyringPath())
	if errors.Is(err, fs.ErrNotExist) && s.daemon.Keyring != s.KeyringPath() {
		if keyring, err = keys.Load(s.daemon.Keyring); err != nil {
			return nil, nil
		}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot back up %s: %w", s.Path(), err)
	}
	for _, generation := range keyring.Generations() {
		s.generations = append(s.generations, generation.ID)
	}
	return keyring, nil
}

// data returns the path in the backup of a path in the volume.
func (s *source) data(name string) string { return path.Join(s.dir, store.DataName, name) }

// leftOut reports whether the backup omits a path.
func (s *source) leftOut(name string) bool {
	return path.Dir(name) == s.walDir || s.holdsData && postgres.LeftOut(s.dataDir, name)
}

type sources []*source

// locate returns the source on whose mount an existing path lies, or nil, and
// the path from the root of that volume.
func (all sources) locate(place string) (s *source, inVolume string, err error) {
	resolved, err := mount.Resolve(place)
	if err != nil {
		return nil, "", err
	}
	m, err := mount.Containing(resolved)
	if err != nil {
		return nil, "", err
	}
	i := slices.IndexFunc(all, func(s *source) bool { return m.IsTdefs() && m.Source == s.Path() })
	if i >= 0 {
		inVolume, err = filepath.Rel(m.Point, resolved)
		return all[i], path.Join(".", m.Root, inVolume), err
	}
	return nil, "", nil
}

// findCluster notes which sources hold what of the cluster in dir, and refuses
// a cluster that they do not hold whole.
func (all sources) findCluster(dir string, h *header) error {
	places, err := postgres.DataPlaces(dir)
	if err != nil {
		return err
	}
	for _, place := range places {
		s, inVolume, err := all.locate(place)
		if err != nil {
			return err
		} else if s == nil {
			return notCovered(place)
		}
		s.holdsData = true
		if place == dir {
			s.dataDir = s.data(inVolume)
			h.Cluster, h.DataDir = slices.Index(all, s), Name(inVolume)
		}
	}
	s, inVolume, err := all.locate(filepath.Join(dir, postgres.WALDir))
	if s != nil {
		s.walDir = s.data(inVolume)
	}
	return err
}

func notCovered(place string) error {
	resolved, _ := mount.Resolve(place) // locate has just done both of these
	m, _ := mount.Containing(place)
	err := failure.New(failure.Failed, "%s is not on a mount of the stores named, so the backup would lack it", resolved)
	if m.IsTdefs() {
		return err.WithHint("name its store too: %s", m.Source)
	}
	return err.WithHint("it is not encrypted; move it into a volume first")
}

// checkOutside refuses a place for the backup that the backup would have to hold.
func (all sources) checkOutside(dir string) error {
	nearest, err := nearestExisting(dir)
	if err != nil {
		return err
	}
	on, _, err := all.locate(nearest)
	for _, s := range all {
		if s == on || mount.Within(nearest, s.Path()) {
			return failure.New(failure.Failed, "%s lies inside the store %s", dir, s.Path()).WithHint("put the backup on another disk")
		}
	}
	return err
}

// nearestExisting resolves dir or, if it is yet to be made, the directory in which it would be.
func nearestExisting(dir string) (string, error) {
	for dir = filepath.Clean(dir); ; dir = filepath.Dir(dir) {
		if resolved, err := mount.Resolve(dir); !errors.Is(err, fs.ErrNotExist) || dir == filepath.Dir(dir) {
			return resolved, err
		}
	}
}

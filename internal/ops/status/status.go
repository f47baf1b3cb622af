// Package status reports on a volume without its keys: whether it is mounted
// and alive, and how much of it is under each generation. It reads stores and
// the mount table and asks daemons, but changes nothing.
package status

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/tdefs/tdefs/blockcipher"
	"github.com/tdefs/tdefs/internal/daemon"
	"github.com/tdefs/tdefs/internal/daemon/control"
	"github.com/tdefs/tdefs/internal/daemon/keyguard"
	"github.com/tdefs/tdefs/internal/disk"
	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/mount"
	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/keys"
)

// State is what a volume is doing.
type State string

// The states of a volume.
const (
	Unmounted  State = "unmounted"
	Mounted    State = "mounted"
	Unmounting State = "unmounting" // the daemon is making its last sync
	Locked     State = "locked"     // by another command, such as import
	Importing  State = "importing"  // an import has not finished
	Hidden     State = "hidden"     // by another mount or in another namespace, so it was not asked

	Dead    = State(mount.Dead)
	Hung    = State(mount.Hung)
	Failing = State(mount.Fault)
)

// Report is the status of a volume. What could not be learned is left out,
// and Warnings says why.
type Report struct {
	Store      string `json:"store"`
	State      State  `json:"state"`
	Mounted    bool   `json:"mounted"`
	Alive      bool   `json:"alive"`
	MountPoint string `json:"mount_point,omitempty"`
	ReadOnly   bool   `json:"read_only"`

	Volume         keys.ID               `json:"volume,omitzero"`
	Cipher         blockcipher.Algorithm `json:"cipher,omitzero"`
	KeystreamReuse bool                  `json:"keystream_reuse"`
	Keyring        string                `json:"keyring,omitempty"`
	Slots          int                   `json:"slots,omitempty"`
	LogFile        string                `json:"log_file,omitempty"`

	// KeyringAlarm is set if the keyring was lost while the volume was mounted.
	KeyringAlarm *keyguard.Alarm `json:"keyring_alarm,omitempty"`

	// Space is that of the file system that holds the store.
	Space disk.Space `json:"space,omitzero"`

	Daemon      *control.Status `json:"daemon,omitempty"`
	Generations []Generation    `json:"generations"`
	// Total is nil unless the files were counted.
	Total    *Total   `json:"total,omitempty"`
	Warnings []string `json:"warnings"`
}

// Options says how to make a Report.
type Options struct {
	Keyring string // if not the store's own, or the one that its daemon used
	Quick   bool   // do not count the files
}

// Of reports on the volume whose store or mount point is path. Once the store
// is found, an error comes with the report of all that could be learned.
func Of(ctx context.Context, path string, o Options) (*Report, error) {
	r := newReport(path)
	// Asked first, because opening a hung mount would never return.
	entry, err := mount.Find(path)
	if err == nil {
		r.Store = entry.Source
		r.probe(entry)
	} else if m, err := mount.Containing(path); err == nil && m.IsTdefs() {
		return nil, failure.New(failure.Failed, "%s is neither a store nor a mount point", path).
			WithHint("it lies in the tdefs mount at %s", m.Point)
	}
	found, err := r.describe(ctx, o)
	switch {
	case found:
		if err != nil {
			r.warn("%v", err)
		}
		return r, err
	case r.Mounted:
		r.warn("%v", err)
		return r, nil
	case errors.Is(err, store.ErrNotStore):
		return nil, failure.New(failure.Failed, "%s is not a tdefs store, and no volume is mounted on it", path).
			WithHint("if it is a mount point, give the store instead")
	}
	return nil, err
}

func newReport(store string) *Report {
	return &Report{Store: store, State: Unmounted, Generations: []Generation{}, Warnings: []string{}}
}

// describe adds what the store and its daemon tell, if the store can be opened.
func (r *Report) describe(ctx context.Context, o Options) (opened bool, err error) {
	s, err := store.Open(r.Store)
	if err != nil {
		return false, err
	}
	defer s.Close() //nolint:errcheck // not locked
	r.Store = s.Path()
	r.describeDisk(s)
	if err := r.findHolder(ctx, s); err != nil {
		return true, err
	}
	if r.Daemon != nil {
		r.KeyringAlarm = r.Daemon.KeyringAlarm
	} else {
		r.KeyringAlarm = keyguard.Left(cmp.Or(o.Keyring, s.KeyringPath()))
	}
	// Without a keyring, the count still shows which generations are needed.
	if err = r.readKeyring(s, o.Keyring); err != nil {
		r.Keyring = ""
	}
	if log := filepath.Join(r.Store, daemon.LogName); r.Daemon == nil {
		if _, err := os.Lstat(log); err == nil {
			r.LogFile = log
		}
	}
	if !o.Quick {
		err = cmp.Or(err, r.count(s))
	}
	return true, err
}

func (r *Report) warn(format string, args ...any) {
	r.Warnings = append(r.Warnings, fmt.Sprintf(format, args...))
}

func (r *Report) describeDisk(s *store.Store) {
	r.Warnings = append(r.Warnings, s.Warnings()...)
	var err error
	if r.Space, err = disk.SpaceOf(s.Data()); err != nil {
		r.warn("%v", err)
	} else if err := r.Space.Shortage(); err != nil {
		r.warn("the store's file system is nearly full: %v", err)
	}
}

func (r *Report) probe(m mount.Entry) {
	r.Mounted, r.MountPoint, r.ReadOnly = true, m.Point, m.ReadOnly()
	state := mount.Probe(m.Point)
	if r.State, r.Alive = State(state), state == mount.Alive; r.Alive {
		r.State = Mounted
	}
}

// findHolder learns who has the store, and where it is mounted.
func (r *Report) findHolder(ctx context.Context, store *store.Store) error {
	table, err := mount.ReadTable()
	if err != nil {
		return err
	}
	// A dead mount may remain beside a live one.
	if !r.Mounted {
		for _, m := range table.OfStore(r.Store) {
			if r.probe(m); r.State != Dead {
				break
			}
		}
	}
	if r.State == Hung || r.State == Dead {
		return nil
	}
	status, err := control.Query(ctx, store)
	if err == nil {
		r.Daemon, r.LogFile = &status, status.LogFile
		if status.Closing {
			r.State = Unmounting
		} else if !r.Mounted {
			r.State, r.Mounted, r.Alive, r.MountPoint, r.ReadOnly = Mounted, true, true, status.MountPoint, status.ReadOnly
			r.warn("the mount is not in this namespace's mount table under the store's path; only its daemon was asked")
		}
		return nil
	}
	if r.Mounted || !errors.Is(err, control.ErrNoDaemon) {
		r.warn("cannot reach the daemon: %v", err)
	}
	if r.Mounted {
		return nil
	}
	inUse, err := store.InUse()
	if store.Importing() {
		r.State = Importing
	} else if inUse {
		r.State = Locked
	}
	return err
}

func (r *Report) readKeyring(store *store.Store, path string) error {
	var err error
	if r.Volume, err = store.ID(); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	r.Keyring = store.KeyringPath()
	if r.Daemon != nil {
		r.Keyring = r.Daemon.Keyring
		r.setCipher(r.Daemon.Cipher)
	}
	r.Keyring = cmp.Or(path, r.Keyring)
	keyring, err := keys.Load(r.Keyring)
	if err != nil && path == "" && (r.Mounted || errors.Is(err, fs.ErrNotExist)) {
		r.Keyring = ""
		if errors.Is(err, fs.ErrNotExist) && r.Daemon == nil {
			err = fmt.Errorf("%w; if the keyring is kept elsewhere, name it with --keyring", err)
		}
		r.warn("%v", err)
		return nil
	} else if err != nil {
		return err
	}
	if err := store.CheckID(keyring.Volume()); err != nil {
		return err
	}
	r.Volume, r.Slots = keyring.Volume(), len(keyring.Slots())
	r.setCipher(keyring.Cipher())
	for _, g := range keyring.Generations() {
		state := Retired
		if g.Current {
			state = Current
		}
		r.Generations = append(r.Generations, Generation{ID: g.ID, State: state, Created: g.Created})
	}
	return nil
}

func (r *Report) setCipher(cipher blockcipher.Algorithm) {
	r.Cipher, r.KeystreamReuse = cipher, cipher.ReusesKeystream()
}

// Package check finds damage in a store: in the header of every file and,
// given the keys, in the pages of every stopped PostgreSQL cluster.
package check

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"
	"sync"

	"github.com/tdefs/tdefs/internal/cryptfile"
	"github.com/tdefs/tdefs/internal/daemon/control"
	"github.com/tdefs/tdefs/internal/progress"
	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/keys"
)

// Options say how deep a check goes.
type Options struct {
	// Keys, if not nil, authenticates the headers and decrypts the pages.
	Keys *keys.Set
	// Keyring is the path of the keyring, whose public part stands in for Keys.
	Keyring string
	// Repair restores bad header copies. The caller must hold the store's lock.
	Repair bool
	// HeadersOnly leaves out the pages.
	HeadersOnly bool
	// BinDir holds pg_checksums. If it is empty, the usual places are searched.
	BinDir string
	Meter  *progress.Meter
}

type checker struct {
	Options
	store *store.Store
	keys  cryptfile.Keys // nil, and not a nil *keys.Set, if there are none

	// What is known without a key; each is nil if even that is not.
	volumeID    *keys.ID
	generations []keys.ID

	mu     sync.Mutex // guards report while the headers are read
	report Report
}

// Run checks a store, which may be mounted unless o.Repair is set. Damage is
// in the report; the error is for a check that could not be made.
func Run(ctx context.Context, store *store.Store, o Options) (*Report, error) {
	c := &checker{Options: o, store: store, report: Report{
		Store: store.Path(), Keyed: o.Keys != nil, Generations: map[keys.ID]int64{},
		Findings: []Finding{}, Clusters: []Cluster{}, Notes: []string{},
	}}
	alarm := control.KeyringAlarm(ctx, store, o.Keyring)
	if alarm != nil {
		c.add(Finding{Kind: LostKeyring, Detail: alarm.Error()})
	}
	if o.Keys != nil {
		c.keys = o.Keys
	} else if err := c.readPublicKeyring(); err != nil && alarm == nil {
		return nil, err
	}
	if store.Importing() {
		c.add(Finding{Kind: UnfinishedImport, Detail: "an import into the store has not finished, so files may be missing"})
	}
	clusters, err := c.readHeaders(ctx)
	if err != nil {
		return nil, err
	}
	if err := c.checkClusters(ctx, clusters); err != nil {
		return nil, err
	}
	slices.SortStableFunc(c.report.Findings, func(a, b Finding) int { return cmp.Compare(a.Path, b.Path) })
	return &c.report, nil
}

func (c *checker) add(f Finding) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.report.Findings = append(c.report.Findings, f)
}

func (c *checker) note(text string) { c.report.Notes = append(c.report.Notes, text) }

// readPublicKeyring learns what it can of the volume without a secret.
func (c *checker) readPublicKeyring() error {
	c.note("without a key, headers are checked against their checksums only, and no content is read")
	if id, err := c.store.ID(); err == nil {
		c.volumeID = &id
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	keyring, err := keys.Load(c.Keyring)
	switch {
	case errors.Is(err, fs.ErrNotExist) && c.Keyring == c.store.KeyringPath():
		c.note("the store holds no keyring, so missing generations were not looked for; name it with --keyring")
		return nil
	case errors.Is(err, keys.ErrDamaged):
		c.add(Finding{Kind: DamagedKeyring, Detail: err.Error()})
		return nil
	case err != nil:
		return err
	}
	id := keyring.Volume()
	if err := c.store.CheckID(id); err != nil {
		return err
	}
	c.volumeID = &id
	for _, generation := range keyring.Generations() {
		c.generations = append(c.generations, generation.ID)
	}
	return nil
}

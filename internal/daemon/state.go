package daemon

import (
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/daemon/control"
	"github.com/tdefs/tdefs/internal/keeper"
	"github.com/tdefs/tdefs/internal/mount"
	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/keys"
)

// The names under which the keeper holds what the daemon's own code needs.
const (
	keptConfig   = "config"
	keptKeys     = "keys"
	keptState    = "state"
	keptNotify   = "notify"   // systemd's socket, if the mount is a unit
	keptDetached = "detached" // present if standard error leads only to Start
	keptStore    = "store"
	keptData     = "data"
	keptControl  = "control"
	keptMetrics  = "metrics"
)

// mountState is what the first server found out. A later one cannot look it up:
// a path may lead elsewhere by then, or into the mount that waits for it.
type mountState struct {
	Status control.Status
	Store  string
	Mount  mount.Entry
}

// A document passes between processes. As gob, it may gain fields from one
// release to the next.
type document interface {
	Config | mountState | control.Status | control.Failure
}

func encode[T document](value T) []byte {
	var b bytes.Buffer
	if err := gob.NewEncoder(&b).Encode(value); err != nil {
		panic(err) // only a type can be at fault, and every start would show it
	}
	return b.Bytes()
}

func decode[T document](encoded []byte) (value T, err error) {
	if err := gob.NewDecoder(bytes.NewReader(encoded)).Decode(&value); err != nil {
		return value, fmt.Errorf("cannot read the mount's %T: %w", value, err)
	}
	return value, nil
}

func (d *daemon) loadState() (err error) {
	if d.config, err = decode[Config](d.link.Value(keptConfig)); err != nil {
		return err
	}
	if err := d.loadKeys(); err != nil || d.link.Origin == keeper.FirstStart {
		return err
	}
	state, err := decode[mountState](d.link.Value(keptState))
	if err != nil {
		return err
	}
	d.status, d.mount, d.listening = state.Status, state.Mount, true
	dir, dirErr := d.link.FD(keptStore)
	data, dataErr := d.link.FD(keptData)
	if err := errors.Join(dirErr, dataErr); err != nil {
		return err
	}
	d.store = store.Inherit(state.Store, dir, data, d.config.ReadOnly)
	return nil
}

func (d *daemon) keepState() {
	d.link.Put(keptState, encode(mountState{d.status, d.store.Path(), d.mount}))
}

func (d *daemon) loadKeys() error {
	secret := d.link.Value(keptKeys)
	defer clear(secret)
	if d.firstKeys != nil {
		d.firstKeys.Destroy(d.firstKeys.Generations()...)
	}
	d.firstKeys = new(keys.Set)
	return d.firstKeys.UnmarshalBinary(secret)
}

func (d *daemon) keepKeys(set *keys.Set) {
	secret, _ := set.MarshalBinary() // it never fails
	defer clear(secret)
	d.link.Put(keptKeys, secret)
}

// keepStore leaves the keeper the store's directories, and with them its lock.
func (d *daemon) keepStore() error {
	err := errors.Join(d.link.Keep(keptStore, d.store.Dir()), d.link.Keep(keptData, d.store.Data()))
	if err != nil || d.config.ReadOnly {
		return err
	}
	witness, err := store.OpenAt(d.store.Data(), ".", unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	return errors.Join(d.link.SyncAfterCrash(witness), witness.Close())
}

package keys

import (
	"context"
	"fmt"
	"slices"

	"github.com/tdefs/tdefs/internal/failure"
)

// Edit is a change to a keyring in the making. It is valid only during the
// call that it is passed to.
type Edit struct {
	doc         *document
	keys        map[ID][]byte
	credentials credentials
	changed     bool
	leaving     bool // the credentials' own slot is being removed
}

// Update changes the keyring under its lock. It reads the file again, calls
// edit, and makes the result durable unless edit failed or changed nothing.
// Then, still under the lock, it calls durable, if not nil: the first moment
// at which a new key may be used. An error from durable undoes nothing.
//
// While edit runs, the receiver shows the keyring as just read; afterwards it
// shows the new one.
func (u *Unlocked) Update(ctx context.Context, edit func(*Edit) error, durable func(*Set) error) error {
	file, err := lockFile(ctx, u.path)
	if err != nil {
		return err
	}
	defer file.unlock()
	if err := u.Reload(); err != nil {
		return err
	}
	e := &Edit{doc: u.doc.clone(), keys: make(map[ID][]byte), credentials: u.credentials()}
	for _, id := range u.set.Generations() {
		e.keys[id], _ = u.set.Key(id)
	}
	if err := edit(e); err != nil {
		return err
	}
	if e.changed {
		next, err := e.finish(u.path)
		if err != nil {
			return err
		}
		if err := u.commit(file, Change{Before: u.Keyring, After: next.Keyring}); err != nil {
			return err
		}
		u.become(next)
	} else if err := file.syncName(); err != nil {
		// An earlier update may have failed at this very step.
		return err
	}
	if durable == nil {
		return nil
	}
	return durable(u.set)
}

// finish seals the new keyring and, while it has a slot to do so with, proves
// that it opens.
func (e *Edit) finish(path string) (*Unlocked, error) {
	data, err := e.doc.seal(e.credentials.authKey, e.keys)
	if err != nil {
		return nil, err
	}
	k, err := parse(path, data)
	if err != nil {
		return nil, err
	}
	if e.leaving {
		set, err := NewSet(e.doc.Volume, e.doc.Cipher, e.doc.Current, e.keys)
		return &Unlocked{Keyring: k, set: set, credentials: func() credentials { return e.credentials }}, err
	}
	return k.open(e.credentials)
}

// Generations returns the generations as edited so far, oldest first.
func (e *Edit) Generations() []Generation { return e.doc.generations() }

// Rotate adds a generation, makes it current and returns its id. The one that
// was current is retired.
func (e *Edit) Rotate() (ID, error) {
	if len(e.doc.Generations) >= maxGenerations {
		return ID{}, failure.New(failure.Failed, "the keyring has reached its limit of %d generations", maxGenerations).
			WithHint("destroy those that no file uses with 'tdefs key prune'")
	}
	id := newID()
	e.doc.Generations = append(e.doc.Generations, generation{ID: id, Created: now()})
	e.doc.Current, e.keys[id], e.changed = id, randomKey(), true
	return id, nil
}

// Prune destroys retired generations. The caller must know that no file uses them.
func (e *Edit) Prune(ids ...ID) error {
	for _, id := range ids {
		if id == e.doc.Current {
			return fmt.Errorf("cannot prune generation %s: it is the current one", id)
		}
		if e.keys[id] == nil {
			return fmt.Errorf("cannot prune generation %s: the keyring does not hold it", id)
		}
	}
	e.doc.Generations = slices.DeleteFunc(e.doc.Generations, func(g generation) bool { return slices.Contains(ids, g.ID) })
	for _, id := range ids {
		delete(e.keys, id)
		e.changed = true
	}
	return nil
}

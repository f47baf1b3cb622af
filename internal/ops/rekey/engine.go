// Package rekey replaces a volume's data keys: it adds generations, rewrites
// files under the newest, and destroys those that no file uses. One Engine does
// the work on files, in the daemon if the volume is mounted and otherwise in
// the command's own process.
package rekey

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"

	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/internal/tree"
	"github.com/tdefs/tdefs/keys"
)

// Engine works on the files of a store that its process has locked.
type Engine struct {
	Store *store.Store
	Tree  *tree.Tree
	Log   *slog.Logger
	// Keyring is the path of the keyring that the volume was opened with.
	Keyring string
	// Keep, if set, is given the keyring before any file is written under its keys.
	Keep func(*keys.Keyring)
	// Adopted, if set, is given the keys before any file is written under them.
	Adopted func(*keys.Set)
	// Mounted says that the tree has other users.
	Mounted  bool
	ReadOnly bool

	meter meter

	adopting sync.Mutex
	// earlier holds the sets that were replaced or handed over. Others may still
	// refer to them, so a pruned key is destroyed in each.
	earlier []*keys.Set
}

// Adopt makes the volume use a set of keys, whose keyring must be durable. It
// keeps generations that the set lacks, except for the pruned ones, whose keys
// it overwrites.
func (e *Engine) Adopt(_ context.Context, set *keys.Set, pruned []keys.ID) error {
	e.adopting.Lock()
	defer e.adopting.Unlock()
	old := e.Tree.Keys()
	// Files under a generation that only some copy of the keyring has would be
	// unreadable at the next mount.
	own, err := keys.Load(e.Keyring)
	if err != nil {
		return failure.WithHint(err, "the volume was mounted with the keyring %s", e.Keyring)
	}
	if set.Volume() != old.Volume() || set.Cipher() != old.Cipher() || own.Current() != set.Current() {
		return failure.New(failure.Failed, "the volume was mounted with another keyring, %s", e.Keyring).
			WithHint("give that one with --keyring")
	}
	generations := map[keys.ID][]byte{}
	for _, from := range []*keys.Set{old, set} {
		for _, id := range from.Generations() {
			if from == set || !slices.Contains(pruned, id) {
				clear(generations[id])
				generations[id], _ = from.Key(id)
			}
		}
	}
	merged, err := keys.NewSet(set.Volume(), set.Cipher(), set.Current(), generations)
	for _, key := range generations {
		clear(key)
	}
	if err != nil {
		return err
	}
	if e.Keep != nil {
		e.Keep(own)
	}
	if e.Adopted != nil {
		e.Adopted(merged)
	}
	e.Tree.SetKeys(merged)
	e.earlier = append(e.earlier, old, set)
	for _, replaced := range e.earlier {
		replaced.Destroy(pruned...)
	}
	if old.Current() != set.Current() {
		e.Log.Info("new files use a new generation", "generation", set.Current())
	}
	return nil
}

// Ready says why the volume cannot be re-keyed now, if it cannot.
func (e *Engine) Ready(ctx context.Context) error {
	return e.runJob(ctx, func(context.Context) error { return e.writable() })
}

func (e *Engine) writable() error {
	if e.ReadOnly {
		return failure.New(failure.Busy, "the volume is mounted read-only").WithHint("unmount it first")
	}
	return nil
}

func (e *Engine) runJob(ctx context.Context, job func(context.Context) error) error {
	err := e.Tree.RunJob(ctx, job)
	if errors.Is(err, tree.ErrJobRunning) {
		return failure.WithCode(err, failure.Busy)
	}
	return err
}

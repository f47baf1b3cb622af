package rekey

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/tdefs/tdefs/internal/daemon/control"
	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/internal/tree"
	"github.com/tdefs/tdefs/keys"
)

// files is an Engine, here or in the daemon.
type files interface {
	Adopt(ctx context.Context, set *keys.Set, pruned []keys.ID) error
	Ready(ctx context.Context) error
	Usage(ctx context.Context) (Usage, error)
	Rekey(ctx context.Context, rate int64, report func(Progress)) (Result, error)
}

// Volume is a volume whose generations a command may change.
type Volume struct {
	store   *store.Store
	keyring *keys.Unlocked
	files   files
	tree    *tree.Tree // nil if the volume is mounted
}

// Open connects to the store's daemon or, if it has none, locks the store.
func Open(ctx context.Context, store *store.Store, keyring *keys.Unlocked) (*Volume, error) {
	if err := checkOwnKeyring(store, keyring.Path()); err != nil {
		return nil, err
	}
	v := &Volume{store: store, keyring: keyring, files: remote{control.NewClient(store.Dir())}}
	// Handing over the present keys also proves that this is the daemon's keyring.
	err := keyring.Update(ctx, func(*keys.Edit) error { return nil }, v.adopt(ctx, nil))
	if !errors.Is(err, control.ErrNoDaemon) {
		return v, err
	}
	if err := store.Lock(); err != nil {
		return nil, err
	}
	if err := keyring.Reload(); err != nil {
		return nil, err
	}
	log := slog.New(slog.DiscardHandler)
	if v.tree, err = tree.New(store.Data(), keyring.Set(), log); err != nil {
		return nil, err
	}
	v.files = &Engine{Store: store, Tree: v.tree, Log: log, Keyring: keyring.Path()}
	return v, nil
}

// checkOwnKeyring refuses a copy of the keyring in the store. The store's own
// would lack the new generation, and so the files under it.
func checkOwnKeyring(store *store.Store, path string) error {
	own, err := filepath.EvalSymlinks(store.KeyringPath())
	if err != nil {
		return nil // it is kept elsewhere
	}
	if same, err := sameName(own, path); err != nil || same {
		return err
	}
	return failure.New(failure.Usage, "store %s has a keyring of its own, which would fall behind %s", store.Path(), path).
		WithHint("leave out --keyring, or move the store's keyring away if it is no longer used")
}

// sameName reports whether path leads to the directory entry at resolved. The
// same inode is not enough: an update would part two hard links.
func sameName(resolved, path string) (bool, error) {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return false, err
	}
	a, errA := os.Stat(filepath.Dir(resolved))
	b, errB := os.Stat(filepath.Dir(path))
	if err := errors.Join(errA, errB); err != nil {
		return false, err
	}
	return os.SameFile(a, b) && filepath.Base(resolved) == filepath.Base(path), nil
}

// Keyring returns the keyring as it was last read or written.
func (v *Volume) Keyring() *keys.Keyring { return v.keyring.Keyring }

// Close leaves the store to its owner, whose Close syncs and unlocks it.
func (v *Volume) Close() error {
	if v.tree == nil {
		return nil
	}
	return v.tree.Close()
}

// Mounted reports whether a daemon serves the volume.
func (v *Volume) Mounted() bool { return v.tree == nil }

func (v *Volume) adopt(ctx context.Context, pruned []keys.ID) func(*keys.Set) error {
	return func(set *keys.Set) error {
		return v.files.Adopt(ctx, set, pruned)
	}
}

// Rotate adds a generation, which new files use from then on.
func (v *Volume) Rotate(ctx context.Context) (keys.ID, error) {
	var id keys.ID
	err := v.keyring.Update(ctx, func(edit *keys.Edit) (err error) {
		id, err = edit.Rotate()
		return err
	}, v.adopt(ctx, nil))
	return id, err
}

// Pruning is the result of Prune.
type Pruning struct {
	Pruned []keys.ID `json:"pruned"`
	// InUse counts the files of each retired generation that was kept.
	InUse      map[keys.ID]int64 `json:"in_use"`
	Unreadable List              `json:"unreadable"`
}

// Prune destroys the retired generations that no file uses. If some file cannot
// be read it destroys none, and the error has the code failure.Damage.
func (v *Volume) Prune(ctx context.Context) (Pruning, error) {
	result := Pruning{Pruned: []keys.ID{}, InUse: map[keys.ID]int64{}}
	// The keyring's lock is held throughout, so the current generation stays so.
	err := v.keyring.Update(ctx, func(edit *keys.Edit) error {
		// A daemon that missed a rotation would still be making files under a
		// retired generation.
		if err := v.files.Adopt(ctx, v.keyring.Set(), nil); err != nil {
			return err
		}
		usage, err := v.files.Usage(ctx)
		if err != nil {
			return err
		}
		if result.Unreadable = usage.Unreadable; usage.Unreadable.Count > 0 {
			return failure.New(failure.Damage, "nothing was pruned: the generation of %d of the files cannot be read", usage.Unreadable.Count).
				WithHint("restore or remove them; 'tdefs check' says more")
		}
		for _, g := range edit.Generations() {
			switch {
			case g.Current:
			case usage.Files[g.ID] > 0:
				result.InUse[g.ID] = usage.Files[g.ID]
			default:
				result.Pruned = append(result.Pruned, g.ID)
			}
		}
		return edit.Prune(result.Pruned...)
	}, func(set *keys.Set) error { return v.adopt(ctx, result.Pruned)(set) })
	return result, err
}

// Package restore puts a backup in the place of a volume's keyring, unless that
// would leave a file without its key. It reads the store's headers, and writes
// only beside the keyring.
package restore

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tdefs/tdefs/internal/daemon/control"
	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/keys"
)

// Changes is how a backup differs from the keyring that it replaces.
type Changes struct {
	// Unknown is set, and the lists are empty, if that keyring was missing or damaged.
	Unknown bool
	// Revived names the slots that had been removed or changed since the backup.
	Revived []string
	// Lost names the slots that had been added or changed since the backup.
	Lost []string
	// Dropped lists the generations that the backup lacks. No file uses them.
	Dropped []keys.ID
	// Kept is the path of a copy of that keyring, if it may hold such a generation.
	Kept string
}

// Keyring replaces the keyring at path. It locks the store if no daemon has it,
// and the lock lasts until the caller closes the store.
func Keyring(ctx context.Context, store *store.Store, backup *keys.Unlocked, path string) (Changes, error) {
	_, err := control.Query(ctx, store)
	mounted := err == nil
	if errors.Is(err, control.ErrNoDaemon) {
		// This lock syncs, so no file that was deleted comes back after a crash.
		// An unfinished import is no obstacle: it needs the keyring to resume.
		err = store.LockForImport()
	}
	if err != nil {
		return Changes{}, err
	}
	var changes Changes
	kept, err := backup.Restore(ctx, path, func(present *keys.Keyring) error {
		changes = compare(present, backup.Keyring)
		if changes.Unknown || len(changes.Dropped) > 0 {
			if err := checkFiles(ctx, store, backup, changes); err != nil {
				return err
			}
		}
		if mounted {
			return checkDaemon(ctx, store, backup.Set(), changes.Dropped)
		}
		return nil
	})
	if err != nil {
		return Changes{}, fmt.Errorf("cannot restore %s: %w", backup.Path(), err)
	}
	changes.Kept = kept
	return changes, nil
}

func compare(present, backup *keys.Keyring) Changes {
	if present == nil {
		return Changes{Unknown: true}
	}
	changes := Changes{Revived: slotsOnlyIn(backup, present), Lost: slotsOnlyIn(present, backup)}
	for _, g := range present.Generations() {
		if !slices.ContainsFunc(backup.Generations(), func(b keys.Generation) bool { return b.ID == g.ID }) {
			changes.Dropped = append(changes.Dropped, g.ID)
		}
	}
	return changes
}

func slotsOnlyIn(keyring, other *keys.Keyring) (names []string) {
	others := other.Slots()
	for _, s := range keyring.Slots() {
		if !slices.ContainsFunc(others, func(o keys.Slot) bool { return o.Fingerprint == s.Fingerprint }) {
			names = append(names, s.Name)
		}
	}
	return names
}

// checkDaemon runs under the keyring's lock, so no rotation can overtake it.
func checkDaemon(ctx context.Context, store *store.Store, backup *keys.Set, dropped []keys.ID) error {
	status, err := control.Query(ctx, store)
	if err != nil {
		return err
	}
	if _, ok := backup.Key(status.Generation); !ok {
		return failure.New(failure.Busy, "it lacks generation %s, which the mount at %s is using for new files", status.Generation, status.MountPoint).
			WithHint("use a newer backup, or unmount first; but if the keyring is lost, copy the data out before that")
	}
	// A rename can carry a file past a scan from outside the daemon.
	if len(dropped) > 0 {
		return failure.New(failure.Busy, "it lacks generation %s, which the mount at %s may be using", dropped[0], status.MountPoint).
			WithHint("use a newer backup, or unmount first so that every file can be checked")
	}
	return nil
}

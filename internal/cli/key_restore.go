package cli

import (
	"errors"
	"io/fs"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/tdefs/tdefs/internal/daemon/control"
	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/ops/restore"
	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/keys"
)

func keyRestoreCommand() *cli.Command {
	return &cli.Command{
		Name:      "restore",
		Usage:     "put a backup in the keyring's place",
		ArgsUsage: "FILE STORE",
		Description: `The secret is one that opens the backup. The keyring may be missing or damaged,
and FILE may be the keyring.json.rescued that a daemon wrote.
A backup that lacks a generation still in use is refused, and one that brings
back a revoked slot gets a warning.

Examples:
  tdefs key restore /root/pg.keyring /srv/pg.store`,
		Flags:  unlockFlags(),
		Action: onStoreAmong(keyRestore, "FILE", "STORE"),
	}
}

func keyRestore(c *cli.Context, store *store.Store) error {
	file := c.Args().Get(0)
	path, err := keyringPath(c, store.Path())
	if err != nil {
		return err
	}
	backup, err := unlockBackup(c, store, file, path)
	if err != nil {
		return err
	}
	changes, err := restore.Keyring(c.Context, store, backup, path)
	if err != nil {
		return err
	}
	control.KeyringChanged(c.Context, store)
	say(c, "Restored %s from %s.", path, file)
	if _, err := os.Lstat(path + keys.RescuedSuffix); err == nil {
		warn(c, "%s still opens with its secrets, whatever is revoked later; move it to your backups, or delete it", path+keys.RescuedSuffix)
	}
	if changes.Unknown {
		warn(c, "the old keyring was missing or damaged, so a revoked slot may be back; check with 'tdefs key list'")
	}
	for _, name := range changes.Revived {
		warn(c, "this revives slot %q, which had been revoked: its old secret works again; change or remove it", name)
	}
	for _, name := range changes.Lost {
		warn(c, "slot %q was added or changed after the backup, and that secret no longer works", name)
	}
	for _, id := range changes.Dropped {
		warn(c, "generation %s, which no file uses, is not in the backup; a snapshot or a clone may still need it", id)
	}
	if changes.Kept != "" {
		warn(c, "the old keyring is kept as %s, and its secrets open it for good; move it to your backups, or delete it", changes.Kept)
	}
	return nil
}

// warnOfReplaced names the keyrings that a restore or a rescue kept, which undo a
// revocation or a prune for whoever holds the store.
func warnOfReplaced(c *cli.Context, keyring *keys.Keyring) {
	for _, path := range keyring.Replaced() {
		warn(c, "%s, which a restore or a rescue kept, still has its slots and generations; move it to your backups, or delete it", path)
	}
}

// unlockBackup opens the backup in file with the secret of the keyring at path.
func unlockBackup(c *cli.Context, store *store.Store, file, path string) (*keys.Unlocked, error) {
	source, err := unlockSource(c)
	if err != nil {
		return nil, err
	}
	backup, err := keys.Load(file)
	if errors.Is(err, keys.ErrDamaged) || errors.Is(err, fs.ErrNotExist) {
		return nil, failure.WithHint(err, "name a file that 'tdefs key backup' wrote, or the keyring.json in a backup of the store")
	} else if err != nil {
		return nil, err
	}
	if err := store.CheckID(backup.Volume()); err != nil {
		return nil, err
	}
	source.Log = keyLog(c, store.Path())
	return source.UnlockCopy(c.Context, backup, path)
}

package cli

import (
	"errors"
	"io/fs"

	"github.com/urfave/cli/v2"

	"github.com/tdefs/tdefs/internal/daemon/control"
	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/store"
)

func keyBackupCommand() *cli.Command {
	return &cli.Command{
		Name:      "backup",
		Usage:     "copy the keyring to a new file; needs no secret",
		ArgsUsage: "STORE FILE",
		Description: `The copy is as encrypted as the keyring. Make a new one after each rotation or
re-key: an older one lacks the new generation.

Examples:
  tdefs key backup /srv/pg.store /root/pg-$(date +%F).keyring`,
		Flags:  []cli.Flag{keyringFlag()},
		Action: keyBackup,
	}
}

func keyBackup(c *cli.Context) error {
	args, err := arguments(c, "STORE", "FILE")
	if err != nil {
		return err
	}
	store, err := store.Open(args[0])
	if err != nil {
		return err
	}
	defer store.Close() //nolint:errcheck // not locked, so there is nothing to sync
	keyring, err := loadKeyring(c, store)
	if status, noDaemon := control.Query(c.Context, store); noDaemon == nil && status.KeyringAlarm != nil && !c.IsSet("keyring") {
		warn(c, "%v; saving the daemon's copy", status.KeyringAlarm)
		keyring, err = control.SealedKeyring(c.Context, store)
	}
	if err != nil {
		return err
	}
	if err := keyring.Save(args[1]); errors.Is(err, fs.ErrExist) {
		return failure.WithHint(err, "choose a new name: an older backup may hold the last copy of a generation")
	} else if err != nil {
		return err
	}
	say(c, "Saved the keyring to %s.", args[1])
	say(c, "Today's secrets open this copy for good, even after their slots are changed or removed.")
	say(c, "Make a new one after each 'tdefs key rotate' or 'tdefs rekey'.")
	return nil
}

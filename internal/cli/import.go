package cli

import (
	"time"

	"github.com/urfave/cli/v2"

	"github.com/tdefs/tdefs/internal/ops/transfer"
	"github.com/tdefs/tdefs/internal/progress"
	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/keys"
)

func importCommand() *cli.Command {
	return &cli.Command{
		Name:      "import",
		Usage:     "encrypt an existing directory into an empty store",
		ArgsUsage: "DIR STORE",
		Description: `Copies DIR into STORE, keeping owners, modes, times, holes and links, and
reads every copy back from the disk. Stop the database first. After an
interruption, run the same command again: the store cannot be mounted until
the import has finished.

Example:
  tdefs import --key-file /etc/tdefs/pg.key /var/lib/postgresql/15/main /srv/pg.store`,
		Flags: append(unlockFlags(), &cli.BoolFlag{
			Name:               "move",
			Usage:              "delete each file once its copy is safe, so that little free space is needed",
			DisableDefaultText: true,
		}),
		Action: onStoreAmong(runImport, "DIR", "STORE"),
	}
}

func runImport(c *cli.Context, store *store.Store) error {
	dir := c.Args().Get(0)
	if err := store.LockForImport(); err != nil {
		return err
	}
	bringIn, verb := transfer.Import, "imported"
	if c.Bool("move") {
		bringIn, verb = transfer.Move, "moved"
	}
	err := runTransfer(c, store, verb, "into "+store.Path(), func(set *keys.Set, o transfer.Options) (transfer.Result, error) {
		return bringIn(c.Context, dir, store, set, o)
	})
	if err != nil {
		return err
	}
	if c.Bool("move") {
		warn(c, "the deleted plaintext may remain on the disk that holds %s, and in its snapshots and backups", dir)
	} else {
		warn(c, "%s still holds the plaintext; once you delete it, it may remain on the disk", dir)
	}
	return nil
}

// runTransfer unlocks a store, runs an import or an export with a meter, and sums it up.
func runTransfer(c *cli.Context, store *store.Store, verb, where string,
	run func(*keys.Set, transfer.Options) (transfer.Result, error),
) error {
	unlocked, err := unlock(c, store)
	if err != nil {
		return err
	}
	began, meter := time.Now(), progress.Start(c.App.ErrWriter, c.Command.Name)
	result, err := run(unlocked.Set(), transfer.Options{
		Meter:   meter,
		Warn:    func(message string) { meter.Println("tdefs: warning: " + printable(message)) },
		Secrets: []string{unlocked.Path(), c.String("key-file"), c.String("passphrase-file"), c.String("vault-token-file"), c.String("vault-secret-id-file")},
	})
	meter.Stop()
	if err != nil {
		return err
	}
	if result.Resumed {
		verb = "resumed and " + verb
	}
	say(c, "%s %s (%s) %s, all verified, in %s", verb, progress.Count(result.Files, "file"), progress.Bytes(result.Bytes),
		where, time.Since(began).Round(10*time.Millisecond))
	return nil
}

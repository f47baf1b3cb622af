package cli

import (
	"github.com/urfave/cli/v2"

	"github.com/tdefs/tdefs/internal/ops/transfer"
	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/keys"
)

func exportCommand() *cli.Command {
	return &cli.Command{
		Name:      "export",
		Usage:     "decrypt a store into a plain directory",
		ArgsUsage: "STORE DIR",
		Description: `Copies the volume into DIR, which must be absent or empty, keeping owners,
modes, times, holes and links, and reads every copy back from the disk. The
store must not be mounted, and is not changed. After an interruption, run the
same command again.

Example:
  tdefs export --key-file /etc/tdefs/pg.key /srv/pg.store /srv/pg.plain`,
		Flags:  unlockFlags(),
		Action: onStoreAmong(runExport, "STORE", "DIR"),
	}
}

func runExport(c *cli.Context, store *store.Store) error {
	dir := c.Args().Get(1)
	if err := store.LockReadOnly(); err != nil {
		return err
	}
	return runTransfer(c, store, "exported", "in the clear to "+dir, func(set *keys.Set, o transfer.Options) (transfer.Result, error) {
		return transfer.Export(c.Context, store, set, dir, o)
	})
}

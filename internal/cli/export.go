package cli

import (
	"errors"

	"github.com/urfave/cli/v2"

	"github.com/tdefs/tdefs/internal/transfer"
	"github.com/tdefs/tdefs/internal/volume"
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
		Action: runExport,
	}
}

func runExport(c *cli.Context) (err error) {
	args, err := arguments(c, "STORE", "DIR")
	if err != nil {
		return err
	}
	store, err := volume.Open(args[0])
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.Close()) }()
	if err := store.LockReadOnly(); err != nil {
		return err
	}
	return runTransfer(c, store, "exported", "in the clear to "+args[1], func(set *keys.Set, o transfer.Options) (transfer.Result, error) {
		return transfer.Export(c.Context, store, set, args[1], o)
	})
}

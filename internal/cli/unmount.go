package cli

import (
	"github.com/tdefs/tdefs/internal/daemon/control"
	"github.com/urfave/cli/v2"
)

func unmountCommand() *cli.Command {
	return &cli.Command{
		Name:      "unmount",
		Aliases:   []string{"umount"},
		Usage:     "unmount a volume, and sync and unlock its store",
		ArgsUsage: "MOUNTPOINT",
		Description: `Returns once the store is synced and unlocked, and so safe to copy. A mount
that is in use is never detached: the command names its users and exits with 4.

Examples:
  tdefs unmount /srv/pg`,
		Action: func(c *cli.Context) error {
			args, err := arguments(c, "MOUNTPOINT")
			if err != nil {
				return err
			}
			return control.Unmount(c.Context, args[0])
		},
	}
}

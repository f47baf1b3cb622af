package cli

import (
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/tdefs/tdefs/internal/daemon"
	"github.com/tdefs/tdefs/internal/daemon/control"
	"github.com/tdefs/tdefs/internal/progress"
)

func reloadCommand() *cli.Command {
	return &cli.Command{
		Name:      "reload",
		Usage:     "hand a live mount to this copy of tdefs, as after an upgrade",
		ArgsUsage: "MOUNTPOINT",
		Description: `The database keeps running, and no secret is asked for. If this tdefs cannot
serve the mount, the old one goes on and the command says why.

Examples:
  tdefs reload /srv/pg`,
		Action: func(c *cli.Context) error {
			args, err := arguments(c, "MOUNTPOINT")
			if err != nil {
				return err
			}
			status, err := control.Reload(c.Context, args[0])
			if err == nil {
				say(c, "%s is now served by tdefs %s (pid %d).", status.MountPoint, status.Version, status.PID)
			}
			return err
		},
	}
}

// serverCommand and keeperCommand are the processes that a mount starts for itself.
func serverCommand() *cli.Command {
	return &cli.Command{
		Name:   daemon.ServerCommand,
		Hidden: true,
		Action: func(c *cli.Context) error { return exitStatus(daemon.RunServer(Version(), c.Args().Slice())) },
	}
}

func keeperCommand() *cli.Command {
	return &cli.Command{
		Name:   daemon.KeeperCommand,
		Hidden: true,
		Action: func(c *cli.Context) error { return daemon.ResumeKeeper(c.Args().Slice()) },
	}
}

// describeKeeper is empty for a daemon of a release that had none.
func describeKeeper(d *control.Status) string {
	if d.KeeperPID == 0 {
		return ""
	}
	return fmt.Sprintf("pid %d, %s, %s", d.KeeperPID, progress.Count(int64(d.Restarts), "restart"), progress.Count(int64(d.Reloads), "reload"))
}

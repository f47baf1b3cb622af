package cli

import (
	"os"
	"os/exec"
	"syscall"

	"github.com/urfave/cli/v2"

	"github.com/tdefs/tdefs/internal/lease"
)

func preloadCommand() *cli.Command {
	return &cli.Command{
		Name:      "preload",
		Usage:     "run a command with the library for the direct path",
		ArgsUsage: "-- COMMAND [ARGUMENT...]",
		Description: `Executes COMMAND with ` + lease.Library + ` in LD_PRELOAD. On a volume that was
mounted with --preload, COMMAND and its children then encrypt and write their
files themselves, which is faster. If the library is missing, COMMAND runs
without it.

Examples:
  tdefs preload -- pg_ctl start -D /srv/pg/data
  tdefs preload -- fio job.fio`,
		Action: runPreload,
	}
}

func runPreload(c *cli.Context) error {
	command := c.Args().Slice()
	if len(command) > 0 && command[0] == "--" {
		command = command[1:]
	}
	if len(command) == 0 {
		return usageError(c, "missing -- COMMAND")
	}
	path, err := exec.LookPath(command[0])
	if err == nil {
		err = syscall.Exec(path, command, withLibrary(c, os.Environ()))
	}
	code, err := cannotRun(command[0], err)
	report(c.App.ErrWriter, err)
	return exitStatus(code)
}

// withLibrary adds the library to an environment, or warns that it cannot.
func withLibrary(c *cli.Context, env []string) []string {
	library, err := lease.FindLibrary()
	if err != nil {
		warn(c, "%v; all I/O will go through the mount", err)
		return env
	}
	return lease.Preloading(env, library)
}

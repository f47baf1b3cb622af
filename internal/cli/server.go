package cli

import (
	"os"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/tdefs/tdefs/internal/daemon/harden"
	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/keysource"
)

// ServerFlags returns the flags of a server of named volumes: --root,
// --mount-dir, its own, and the UNLOCK flags for its default secret.
func ServerFlags(mountDirParent string, own ...cli.Flag) []cli.Flag {
	// Each volume has a keyring of its own.
	unlock := slices.DeleteFunc(unlockFlags(), func(f cli.Flag) bool { return f.Names()[0] == "keyring" })
	return slices.Concat([]cli.Flag{
		&cli.StringFlag{Name: "root", Usage: "keep the volumes in `DIR` (required)", TakesFile: true},
		&cli.StringFlag{
			Name: "mount-dir", Usage: "mount the volumes under `DIR`", TakesFile: true,
			DefaultText: "a directory in " + mountDirParent,
		},
	}, own, unlock)
}

// ServerSecret checks the command line of a server, which must have the
// required flags, and returns where its default secret is.
func ServerSecret(c *cli.Context, required ...string) (keysource.Source, error) {
	if _, err := arguments(c); err != nil {
		return keysource.Source{}, err
	}
	for _, flag := range c.Command.Flags {
		name := flag.Names()[0]
		if c.IsSet(name) && c.String(name) == "" {
			return keysource.Source{}, usageError(c, "--%s is empty", name)
		}
		if !c.IsSet(name) && slices.Contains(required, name) {
			return keysource.Source{}, usageError(c, "missing --%s", name)
		}
	}
	secret, err := unlockSource(c)
	if err == nil && os.Geteuid() != 0 {
		err = failure.New(failure.Failed, "only root can run the volume plugin").
			WithHint("it mounts volumes for containers that run as any user")
	}
	return secret, err
}

// RunProgram is Main for another program, which has flags and no commands. A
// daemon that it starts is the program itself, so it takes tdefs's hidden commands.
func RunProgram(app *cli.App, args []string) int {
	if len(args) > 1 {
		if command := App().Command(args[1]); command != nil && command.Hidden {
			return Main(args)
		}
	}
	if err := harden.Undumpable(); err != nil {
		return report(os.Stderr, err)
	}
	app.HelpName, app.Version, app.HideHelpCommand = app.Name, Version(), true
	app.OnUsageError, app.ExitErrHandler = onUsageError, func(*cli.Context, error) {}
	return report(os.Stderr, app.Run(args))
}

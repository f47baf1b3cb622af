// Package cli is the tdefs command line. Each command is built by a function
// in a file of its own and listed in commands.go.
//
// A command returns its error and never exits. Main prints the error and its
// hint, and turns it into the exit code (see package failure).
//
// It reads flags and prints results, and leaves the work on stores, keys and
// mounts to other packages. All text that may hold a name goes out through say,
// warn or printJSON, which escape it.
package cli

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/tdefs/tdefs/internal/daemon/harden"
	"github.com/tdefs/tdefs/internal/failure"
)

// App returns the whole command line, from which the man page and the shell
// completions are generated too.
func App() *cli.App {
	app := &cli.App{
		Name:      "tdefs",
		HelpName:  "tdefs",
		Usage:     "transparent data encryption for databases, as a FUSE file system",
		UsageText: "tdefs COMMAND [FLAGS] ARGUMENTS",
		Description: `tdefs keeps a directory tree encrypted in a store, and shows it in the clear
at a mount point, where an unmodified database uses it.

Examples:
  tdefs init --owner postgres /srv/pg.store
  tdefs mount /srv/pg.store /srv/pg
  tdefs status /srv/pg
  tdefs unmount /srv/pg

Exit codes: 0 done, 1 failed, 2 wrong usage, 3 wrong secret, 4 busy,
5 damage or a leak found, 6 Vault refused the credential of a systemd unit's mount.`,
		Version:      Version(),
		Commands:     commands(),
		Action:       missingCommand,
		OnUsageError: onUsageError,
		// The default handler calls os.Exit, which skips deferred clean-up.
		ExitErrHandler: func(*cli.Context, error) {},
		// A comma is an ordinary character in a path.
		DisableSliceFlagSeparator: true,
		Writer:                    os.Stdout,
		ErrWriter:                 os.Stderr,
	}
	prepare(app.Commands)
	return app
}

// prepare gives every command the behaviour that they all share.
func prepare(commands []*cli.Command) {
	for _, command := range commands {
		command.OnUsageError = onUsageError
		if len(command.Subcommands) == 0 {
			// Otherwise a store named "help" or "h" would be taken for a command.
			command.HideHelpCommand = true
		} else if command.Action == nil {
			command.Action = missingCommand
		}
		prepare(command.Subcommands)
	}
}

// Main runs tdefs with the given arguments, the first of which is the
// program's name, and returns the exit code.
func Main(args []string) int {
	app := App()
	return report(app.ErrWriter, dispatch(app, args))
}

func dispatch(app *cli.App, args []string) (err error) {
	// Nearly every command comes to hold a key.
	if err := harden.Undumpable(); err != nil {
		fmt.Fprintln(app.ErrWriter, "tdefs: warning: cannot turn core dumps off:", err)
	}
	if args, err = fromMountHelper(app, args); err != nil {
		return err
	}
	if args, err = flagsFirst(app, args); err != nil {
		return err
	}
	return app.Run(args)
}

// exitStatus ends the program with a code and no message, for a command that
// has already said all there is to say.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

func report(w io.Writer, err error) int {
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	// The library's own code for an unknown help topic, 3, means a wrong secret here.
	if _, ok := err.(cli.ExitCoder); ok { //nolint:errorlint // a wrapped exec.ExitError has the same method
		err = failure.New(failure.Usage, "%w", err).WithHint("see 'tdefs --help'")
	}
	fmt.Fprintf(w, "tdefs: %s\n", printable(err.Error()))
	if hint := failure.HintOf(err); hint != "" {
		fmt.Fprintf(w, "hint: %s\n", printable(hint))
	}
	return int(failure.CodeOf(err))
}

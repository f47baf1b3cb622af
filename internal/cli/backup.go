package cli

import (
	"context"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/urfave/cli/v2"

	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/ops/backup"
	"github.com/tdefs/tdefs/internal/progress"
	"github.com/tdefs/tdefs/internal/store"
)

func backupCommand() *cli.Command {
	return &cli.Command{
		Name:  "backup",
		Usage: "back up a running PostgreSQL cluster, still encrypted",
		Description: `A backup is a copy of the cluster's stores and a manifest of their files.
To recover from one, you also need the archived WAL.

Examples:
  tdefs backup create --as postgres /srv/pg.store /backup/monday
  tdefs backup verify /backup/monday
  tdefs backup restore /backup/monday /srv/pg.store`,
		Subcommands: []*cli.Command{backupCreateCommand(), backupVerifyCommand(), backupRestoreCommand()},
	}
}

func backupCreateCommand() *cli.Command {
	return &cli.Command{
		Name:      "create",
		Usage:     "make a hot backup, with no key",
		ArgsUsage: "STORE... DIR",
		Description: `Copies the stores into DIR, which must be absent or empty, while the server
runs. Name every store that holds the data directory or a tablespace. PGHOST,
PGPORT and PGUSER choose the server, which must archive its WAL.

Examples:
  tdefs backup create --as postgres /srv/pg.store /srv/space.store /backup/monday
  tdefs backup create --as postgres --incremental /backup/monday /srv/pg.store /srv/space.store /backup/tuesday`,
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "as", Usage: "connect as the system user `USER`, for peer authentication"},
			&cli.StringFlag{Name: "incremental", Usage: "share unchanged files with the backup in `EARLIER`, by hard links", TakesFile: true},
		},
		Action: runBackupCreate,
	}
}

func runBackupCreate(c *cli.Context) error {
	n := max(1, c.NArg()-1)
	args, err := arguments(c, append(slices.Repeat([]string{"STORE"}, n), "DIR")...)
	if err != nil {
		return err
	}
	o := backup.CreateOptions{Stores: args[:n], Dir: args[n], Earlier: c.String("incremental")}
	for _, name := range []string{"as", "incremental"} {
		if c.IsSet(name) && c.String(name) == "" {
			return usageError(c, "--%s is empty", name)
		}
	}
	if c.IsSet("as") {
		if o.User, err = otherUser(c.String("as")); err != nil {
			return err
		}
	}
	ctx, stop := interruptible(c)
	defer stop()
	o.Meter = progress.Start(c.App.ErrWriter, "backup")
	o.Warn = func(message string) { o.Meter.Println("tdefs: warning: " + printable(message)) }
	totals, shared, err := backup.Create(ctx, o)
	o.Meter.Stop()
	if err != nil {
		return err
	}
	sharing := ""
	if o.Earlier != "" {
		sharing = ", of which " + progress.Bytes(shared) + " is shared with " + o.Earlier
	}
	say(c, "backed up %s (%s%s) to %s", progress.Count(totals.Files, "file"), progress.Bytes(totals.Bytes), sharing, o.Dir)
	return nil
}

// otherUser returns the credential of a user, or nil if that is the caller.
func otherUser(name string) (*syscall.Credential, error) {
	user, err := store.ParseOwner(name)
	switch {
	case err != nil || user.UID == os.Geteuid():
		return nil, err
	case os.Geteuid() != 0:
		return nil, failure.New(failure.Failed, "only root can connect as the user %s", name).WithHint("leave --as out, and set PGUSER")
	}
	return &syscall.Credential{Uid: uint32(user.UID), Gid: uint32(user.GID)}, nil
}

// interruptible returns a context that a signal ends, for a command that removes
// what it has made when it is stopped.
func interruptible(c *cli.Context) (context.Context, context.CancelFunc) {
	signals := []os.Signal{syscall.SIGINT, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signals = append(signals, syscall.SIGHUP)
	}
	return signal.NotifyContext(c.Context, signals...)
}

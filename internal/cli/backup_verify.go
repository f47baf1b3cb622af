package cli

import (
	"errors"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/ops/backup"
	"github.com/tdefs/tdefs/internal/progress"
	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/keys"
)

func backupVerifyCommand() *cli.Command {
	return &cli.Command{
		Name:      "verify",
		Usage:     "check that a backup is whole",
		ArgsUsage: "DIR",
		Description: `Reads every file, and names each that is missing, extra or changed. With the
key of the volume that holds the data directory, it also finds a manifest that
was forged to match. Exits with 5 if it finds a problem.

Examples:
  tdefs backup verify /backup/monday
  tdefs backup verify --key-file /etc/tdefs/pg.key /backup/monday`,
		Flags: append(optionalUnlockFlags("verify"), jsonFlag()),
		Action: func(c *cli.Context) error {
			args, err := arguments(c, "DIR")
			if err != nil {
				return err
			}
			b, err := backup.Open(args[0])
			if err != nil {
				return err
			}
			return errors.Join(runBackupVerify(c, b), b.Close())
		},
	}
}

func runBackupVerify(c *cli.Context, b *backup.Backup) error {
	source, err := unlockSource(c)
	if err != nil {
		return err
	}
	var set *keys.Set
	var unlockErr error
	if source.Named() || c.Bool("prompt") {
		// A damaged keyring is for the report to name, along with the other files.
		if set, unlockErr = unlockCluster(c, b); unlockErr != nil && !b.KeyringDamaged(c.Context) {
			return unlockErr
		}
	}
	meter := progress.Start(c.App.ErrWriter, "verify")
	report, err := b.Verify(c.Context, set, meter)
	meter.Stop()
	if err != nil {
		return err
	}
	if unlockErr != nil && len(report.Findings) == 0 {
		return unlockErr // whoever gives a key must not get a pass without it
	}
	if !c.Bool("json") {
		printBackupReport(c, report)
	} else if err := printJSON(c, report); err != nil {
		return err
	}
	return backupDamage(b, report)
}

// optionalUnlockFlags returns the UNLOCK flags of a command that can do without a key.
func optionalUnlockFlags(command string) []cli.Flag {
	flags, category := unlockFlags(), "UNLOCK (with none of these, "+command+" uses no key)"
	for _, flag := range flags {
		switch flag := flag.(type) {
		case *cli.StringFlag:
			flag.Category = category
		case *cli.DurationFlag:
			flag.Category = category
		}
	}
	return append(flags, &cli.BoolFlag{Name: "prompt", Usage: "ask for a passphrase, to " + command + " with a key", DisableDefaultText: true})
}

// unlockCluster opens the keyring of the volume that holds the backup's data
// directory. Without a manifest to name that volume, it returns no keys.
func unlockCluster(c *cli.Context, b *backup.Backup) (*keys.Set, error) {
	if b.ClusterStore() == "" {
		return nil, nil
	}
	copied, err := store.Open(b.ClusterStore())
	if err != nil {
		return nil, err
	}
	defer copied.Close() //nolint:errcheck // not locked
	unlocked, err := unlock(c, copied)
	if failure.CodeOf(err) == failure.WrongSecret && failure.HintOf(err) == "" {
		return nil, failure.WithHint(err, "give a secret that opened the data directory's volume when the backup was made")
	} else if err != nil {
		return nil, err
	}
	return unlocked.Set(), nil
}

func printBackupReport(c *cli.Context, report *backup.Report) {
	for _, f := range report.Findings {
		say(c, "%s", f)
	}
	if len(report.Findings) > 0 {
		return
	}
	verdict := "no damage; to rule out forgery too, give a key"
	if report.Authentic {
		verdict = "whole and authentic"
	}
	say(c, "verified %s (%s) backed up at %s: %s",
		progress.Count(report.Files, "file"), progress.Bytes(report.Bytes), report.Created.Format(time.RFC3339), verdict)
}

func backupDamage(b *backup.Backup, report *backup.Report) error {
	if len(report.Findings) == 0 {
		return nil
	}
	err := failure.New(failure.Damage, "found %s in %s", progress.Count(int64(len(report.Findings)), "problem"), b.Path())
	if b.FromScript() {
		return err.WithHint("a backup of tdefs-basebackup cannot be verified; 'tdefs backup restore --unverified' takes it on trust")
	}
	return err.WithHint("use another backup, or put back the files named from another copy of this one")
}

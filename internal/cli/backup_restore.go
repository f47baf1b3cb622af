package cli

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/ops/backup"
	"github.com/tdefs/tdefs/internal/progress"
)

func backupRestoreCommand() *cli.Command {
	return &cli.Command{
		Name:      "restore",
		Usage:     "verify a backup and make stores that are ready for recovery",
		ArgsUsage: "DIR STORE...",
		Description: `Copies the backup in DIR to new stores, one for each that was backed up and in
the same order, and verifies it meanwhile. UNLOCK opens the volume that holds
the data directory, which gets backup_label, tablespace_map and recovery.signal.
Then mount the stores, set restore_command and a target, and start the server.

Examples:
  tdefs backup restore /backup/monday /srv/pg.store
  tdefs backup restore --relocate /srv/space=/mnt/space /backup/monday /mnt/pg.store /mnt/space.store`,
		Flags: append(unlockFlags(),
			&cli.StringSliceFlag{Name: "relocate", Usage: "`OLD=NEW`: the tablespaces in OLD will be in NEW; may be repeated", KeepSpace: true},
			&cli.BoolFlag{Name: "unverified", Usage: "take a backup of tdefs-basebackup, which has no manifest", DisableDefaultText: true}),
		Action: func(c *cli.Context) error {
			args, err := arguments(c, append([]string{"DIR"}, slices.Repeat([]string{"STORE"}, max(1, c.NArg()-1))...)...)
			if err != nil {
				return err
			}
			moves, err := relocations(c)
			if err != nil {
				return err
			}
			b, err := backup.Open(args[0])
			if err != nil {
				return err
			}
			return errors.Join(runBackupRestore(c, b, backup.RestoreOptions{Stores: args[1:], Moves: moves}), b.Close())
		},
	}
}

func relocations(c *cli.Context) (backup.Moves, error) {
	moves := backup.Moves{}
	for _, text := range c.StringSlice("relocate") {
		from, to, found := strings.Cut(text, "=/")
		if !found || !filepath.IsAbs(from) {
			return nil, usageError(c, "--relocate takes OLD=NEW, two absolute paths, not %q", text)
		}
		moves[filepath.Clean(from)] = filepath.Clean("/" + to)
	}
	return moves, nil
}

func runBackupRestore(c *cli.Context, b *backup.Backup, o backup.RestoreOptions) (err error) {
	if c.Bool("unverified") {
		if err := b.TakeOnTrust(c.Context); err != nil {
			return err
		}
	}
	if err := b.CanRestore(o.Stores); err != nil {
		return err
	}
	if o.Keys, err = unlockCluster(c, b); err != nil {
		// Its own keyring may be what the backup has lost.
		if b.KeyringDamaged(c.Context) {
			return failure.WithHint(failure.WithCode(err, failure.Damage), "the backup is damaged; 'tdefs backup verify' names the files")
		}
		return err
	}
	ctx, stop := interruptible(c)
	defer stop()
	o.Meter = progress.Start(c.App.ErrWriter, "restore")
	report, restored, err := b.Restore(ctx, o)
	o.Meter.Stop()
	if err != nil {
		return err
	}
	if restored == nil {
		printBackupReport(c, report)
		return backupDamage(b, report)
	}
	printRestored(c, report, restored)
	return nil
}

func printRestored(c *cli.Context, report *backup.Report, r *backup.Restored) {
	checked := "verified and restored"
	if !report.Authentic {
		checked = "restored, without verifying,"
	}
	say(c, "%s %s (%s)", checked, progress.Count(report.Files, "file"), progress.Bytes(report.Bytes))
	say(c, "Next, mount the stores:")
	point := func(v backup.Volume) string { return cmp.Or(string(v.MountPoint), "MOUNTPOINT") }
	for _, v := range r.Volumes {
		say(c, "  tdefs mount %s %s", shellWord(string(v.Store)), shellWord(point(v)))
	}
	say(c, "Then set restore_command and any recovery target, and start the server in %s.", filepath.Join(point(r.Volumes[r.Cluster]), r.DataDir))
	for _, space := range r.Tablespaces {
		if entries, _ := os.ReadDir(space.Location); len(entries) > 0 { // what cannot be read is not in use
			warn(c, "the restored server will write to the tablespace in %s, which holds files now; "+
				"mount the restored store there first, or restore again with --relocate", space.Location)
		}
	}
}

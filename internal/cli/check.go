package cli

import (
	"cmp"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/tdefs/tdefs/internal/daemon/control"
	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/ops/check"
	"github.com/tdefs/tdefs/internal/progress"
	"github.com/tdefs/tdefs/internal/store"
)

func checkCommand() *cli.Command {
	return &cli.Command{
		Name:      "check",
		Usage:     "look for damage in a store",
		ArgsUsage: "STORE",
		Description: `Reads the header of every file, and names those that are damaged, foreign, or
under a generation that the keyring lacks. With a key it also authenticates the
headers, and has pg_checksums verify the pages of each stopped PostgreSQL
cluster. Exits with 5 if it finds a problem that it did not repair.

Examples:
  tdefs check /srv/pg.store
  tdefs check --key-file /etc/tdefs/pg.key --repair /srv/pg.store`,
		Flags: append(optionalUnlockFlags("check"),
			&cli.BoolFlag{Name: "repair", Usage: "restore a bad copy of a header from the good one", DisableDefaultText: true},
			&cli.BoolFlag{Name: "headers-only", Usage: "do not verify PostgreSQL's pages", DisableDefaultText: true},
			&cli.StringFlag{Name: "bindir", Usage: "take pg_checksums from `DIR`", TakesFile: true},
			jsonFlag()),
		Action: onStore(runCheck),
	}
}

func runCheck(c *cli.Context, store *store.Store) error {
	options, err := checkOptions(c, store)
	if err != nil {
		return err
	}

	// A signal must not leave the temporary mount behind.
	ctx, stop := interruptible(c)
	defer stop()
	options.Meter = progress.Start(c.App.ErrWriter, "check")
	report, err := check.Run(ctx, store, options)
	options.Meter.Stop()
	if err != nil {
		return err
	}
	if !c.Bool("json") {
		printCheck(c, report)
	} else if err := printJSON(c, report); err != nil {
		return err
	}
	if n := report.Problems(); n > 0 {
		return failure.New(failure.Damage, "found %s in %s", progress.Count(int64(n), "problem"), store.Path())
	}
	return nil
}

func checkOptions(c *cli.Context, store *store.Store) (o check.Options, err error) {
	o = check.Options{Repair: c.Bool("repair"), HeadersOnly: c.Bool("headers-only"), BinDir: c.String("bindir")}
	if o.Keyring, err = keyringPath(c, store.Path()); err != nil {
		return o, err
	}
	source, err := unlockSource(c)
	if err != nil {
		return o, err
	}
	if o.Repair {
		if err := store.Lock(); err != nil {
			return o, err
		}
	}
	if source.Named() || c.Bool("prompt") {
		unlocked, err := unlock(c, store)
		if err != nil {
			return o, cmp.Or(control.KeyringAlarm(c.Context, store, o.Keyring).Failure(), err)
		}
		o.Keys = unlocked.Set()
	}
	return o, nil
}

func printCheck(c *cli.Context, report *check.Report) {
	var unmended []check.Kind
	for _, f := range report.Findings {
		outcome := ""
		if f.Repaired {
			outcome = "; repaired"
		} else if !slices.Contains(unmended, f.Kind) {
			unmended = append(unmended, f.Kind)
		}
		say(c, "%s: %s: %s%s", cmp.Or(f.Path, report.Store), f.Kind, f.Detail, outcome)
	}
	for _, kind := range unmended {
		say(c, "to fix %s: %s", kind, kind.Advice())
	}
	for _, cluster := range report.Clusters {
		name := "the PostgreSQL cluster"
		if cluster.Path != "." {
			name += " in " + cluster.Path
		}
		if cluster.Checked {
			say(c, "checked %s of %s: %d bad", progress.Count(cluster.Pages, "page"), name, cluster.BadPages)
		} else {
			say(c, "note: the pages of %s are not verified: %s", name, cluster.Reason)
		}
	}
	for _, note := range report.Notes {
		say(c, "note: %s", note)
	}
	verdict := progress.Count(int64(report.Problems()), "problem")
	switch skipped := report.Skipped(); {
	case report.Problems() > 0:
	case skipped > 0:
		verdict = "the headers are good, but the pages of " + progress.Count(int64(skipped), "cluster") + " were not verified"
	default:
		verdict = "no problems"
	}
	if repaired := len(report.Findings) - report.Problems(); repaired > 0 {
		verdict += ", " + progress.Count(int64(repaired), "header") + " repaired"
	}
	say(c, "checked %s (%s): %s", progress.Count(report.Files, "file"), progress.Bytes(report.Bytes), verdict)
}

package cli

import (
	"cmp"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/tdefs/tdefs/internal/daemon/control"
	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/ops/status"
	"github.com/tdefs/tdefs/internal/progress"
	"github.com/tdefs/tdefs/keys"
)

func statusCommand() *cli.Command {
	return &cli.Command{
		Name:      "status",
		Usage:     "list the mounted volumes, or show one's state and key generations",
		ArgsUsage: "[STORE|MOUNTPOINT]",
		Description: `Shows whether the volume is mounted and alive, where its log is, and the files
and bytes under each key generation. It needs no secret. It exits with 1 if the
mount is dead or does not answer, and with 5 if its keyring has been lost. With
no argument, it lists every volume that is mounted on this host.

Examples:
  tdefs status
  tdefs status /srv/pg
  tdefs status --quick --json /srv/pg.store`,
		Flags: []cli.Flag{
			jsonFlag(),
			&cli.BoolFlag{Name: "quick", DisableDefaultText: true, Usage: "do not read every file's header to count the files"},
			&cli.StringFlag{Name: "keyring", TakesFile: true, Usage: "read the keyring from `FILE` instead of the store"},
		},
		Action: runStatus,
	}
}

func runStatus(c *cli.Context) error {
	if c.NArg() == 0 {
		return runStatusOfAll(c)
	}
	args, err := arguments(c, "STORE or MOUNTPOINT")
	if err != nil {
		return err
	}
	options := status.Options{Quick: c.Bool("quick")}
	if c.IsSet("keyring") {
		if options.Keyring, err = keyringPath(c, ""); err != nil {
			return err
		}
	}
	r, err := status.Of(c.Context, args[0], options)
	if r == nil {
		return err
	}
	if r.KeyringAlarm != nil {
		err = troubleWith(r) // it says more than the failure to read the keyring
	}
	addCipherWarning(r)
	if c.Bool("json") {
		return cmp.Or(printJSON(c, r), err, troubleWith(r))
	}
	return cmp.Or(printStatus(c, r), err, troubleWith(r))
}

func addCipherWarning(r *status.Report) {
	if r.KeystreamReuse {
		r.Warnings = append(r.Warnings, keystreamWarning(r.Cipher))
	}
}

// troubleWith returns the error with which status ends for a volume, if any.
func troubleWith(r *status.Report) error {
	if !r.Mounted || r.Alive || r.State == status.Hidden {
		return r.KeyringAlarm.Failure()
	}
	notAlive := failure.New(failure.Failed, "the mount at %s is %s", r.MountPoint, r.State)
	if r.State == status.Dead {
		return notAlive.WithHint("stop the database, then mount again: 'tdefs mount' clears a dead mount")
	}
	return notAlive.WithHint("see the log, and whether the tdefs process is stopped or waits for the disk")
}

func printStatus(c *cli.Context, r *status.Report) error {
	row := func(label, value string) {
		if value != "" {
			say(c, "%-12s %s", label+":", value)
		}
	}
	row("Store", r.Store)
	row("State", describeState(r))
	row("Mount point", r.MountPoint)
	if r.Volume != (keys.ID{}) {
		row("Volume", r.Volume.String())
	}
	if r.Cipher != 0 {
		row("Cipher", r.Cipher.String())
	}
	if r.Keyring != "" {
		row("Keyring", fmt.Sprintf("%s (%s)", r.Keyring, progress.Count(int64(r.Slots), "slot")))
	}
	if d := r.Daemon; d != nil {
		row("Daemon", fmt.Sprintf("pid %d, version %s, since %s", d.PID, d.Version, d.Started.Format(time.RFC3339)))
		row("Keeper", describeKeeper(d))
		if d.Preload {
			row("Direct path", fmt.Sprintf("%s, %.0f%% of the bytes", progress.Count(d.Leases, "lease"), 100*d.DirectShare))
		}
		row("Hardening", describeHardening(d))
		row("Metrics", d.Metrics)
		row("Log", cmp.Or(r.LogFile, "the daemon's standard error"))
	} else {
		row("Log", r.LogFile)
	}
	if r.Space.Bytes > 0 {
		row("Free space", progress.Bytes(r.Space.FreeBytes)+" of "+progress.Bytes(r.Space.Bytes))
	}
	if r.Total != nil {
		row("Content", progress.Count(r.Total.Files, "file")+", "+progress.Bytes(r.Total.Bytes))
	}
	err := printGenerations(c, r.Generations)
	for _, warning := range r.Warnings {
		say(c, "Warning: %s", warning)
	}
	return err
}

func describeState(r *status.Report) string {
	switch {
	case r.State == status.Mounted && r.ReadOnly:
		return "mounted read-only, alive"
	case r.State == status.Mounted:
		return "mounted, alive"
	case r.State == status.Unmounted:
		return "not mounted"
	case r.State == status.Locked:
		return "not mounted, in use by another tdefs command"
	case r.State == status.Importing:
		return "not mounted, an import has not finished"
	}
	return string(r.State)
}

func describeHardening(d *control.Status) string {
	yes := map[bool]string{true: "yes", false: "no"}
	return strings.Join([]string{
		"core dumps off: " + yes[d.Hardening.NoCoreDumps],
		"memory locked: " + yes[d.Hardening.MemoryLocked],
		"OOM protection: " + yes[d.Hardening.OOMProtected],
		"I/O flusher: " + yes[d.Hardening.IOFlusher],
	}, ", ")
}

func printGenerations(c *cli.Context, generations []status.Generation) error {
	if len(generations) == 0 {
		return nil
	}
	table := tabwriter.NewWriter(c.App.Writer, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nGENERATION\tSTATE\tCREATED\tFILES\tBYTES")
	for _, g := range generations {
		created, usage := "-", "-\t-"
		if !g.Created.IsZero() {
			created = g.Created.Format(time.DateOnly)
		}
		if g.Usage != nil {
			usage = fmt.Sprintf("%d\t%s", g.Files, progress.Bytes(g.Bytes))
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", g.ID, g.State, created, usage)
	}
	return table.Flush()
}

package cli

import (
	"fmt"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/tdefs/tdefs/internal/ops/audit"
	"github.com/tdefs/tdefs/internal/progress"
	"github.com/tdefs/tdefs/keys"
)

func printAudit(c *cli.Context, report audit.Report) {
	state := "stopped"
	if report.Running {
		state = "running"
	}
	say(c, "PostgreSQL %s in %s, %s", report.Version, report.DataDir, state)
	if report.ConfigFile != "" {
		say(c, "configured by %s", report.ConfigFile)
	}
	say(c, "audited on %s at %s by tdefs %s", report.Host, timestamp(report.Time), report.TdefsVersion)

	heading(c, "What is encrypted")
	if len(report.Volumes) == 0 {
		say(c, "Nothing: no part of the cluster is on a tdefs volume.")
	}
	for i, v := range report.Volumes {
		if i > 0 {
			say(c, "")
		}
		printAuditedVolume(c, v, report.Time)
	}
	heading(c, "What tdefs does not protect")
	for _, limit := range report.Limits {
		say(c, "- %s", limit)
	}
	heading(c, "Findings")
	printFindings(c, report)
}

func heading(c *cli.Context, title string) {
	fmt.Fprintf(c.App.Writer, "\n%s\n%s\n", title, strings.Repeat("-", len(title)))
}

func timestamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

func printAuditedVolume(c *cli.Context, v audit.Volume, now time.Time) {
	row := func(label, value string) {
		if value != "" {
			say(c, "%-14s %s", label+":", value)
		}
	}
	row("Store", v.Store)
	row("Mount point", v.MountPoint)
	if v.ID != (keys.ID{}) {
		row("Volume", v.ID.String())
	}
	row("Holds", strings.Join(v.Holds, ", "))
	if v.Cipher != 0 {
		row("Cipher", v.Cipher.String()+", with a key for each file, derived from a master key")
	}
	row("Keyring", v.Keyring)
	for _, slot := range v.Slots {
		row("Slot", fmt.Sprintf("%s (%s), since %s", slot.Name, slot.Type, timestamp(slot.Created)))
	}
	for _, g := range v.Generations {
		text := fmt.Sprintf("%s (%s)", g.ID, g.State)
		if !g.Created.IsZero() {
			text += ", made " + timestamp(g.Created)
		}
		if g.Usage != nil {
			text += ", " + progress.Count(g.Files, "file") + ", " + progress.Bytes(g.Bytes)
		}
		row("Master key", text)
	}
	age := progress.Count(int64(now.Sub(v.KeyCreated).Hours()/24), "day")
	switch {
	case v.RotatedBy != "":
		row("Last rotation", timestamp(v.LastRotation)+", "+age+" ago, by "+v.RotatedBy)
	case !v.LastRotation.IsZero():
		row("Last rotation", timestamp(v.LastRotation)+", "+age+" ago")
	case !v.KeyCreated.IsZero():
		row("Last rotation", "none on record; the key is "+age+" old")
	}
	if log := v.KeyLog; log.Records > 0 {
		row("Key log", fmt.Sprintf("%s since %s, with %s", progress.Count(int64(log.Records), "record"),
			timestamp(log.Since), progress.Count(int64(log.FailedUnlocks), "failed unlock")))
	}
	if v.KeystreamReuse {
		row("Warning", keystreamWarning(v.Cipher))
	}
	for _, warning := range v.Warnings {
		row("Warning", warning)
	}
}

func printFindings(c *cli.Context, report audit.Report) {
	// The worst come last, where a terminal still shows them.
	for _, level := range []audit.Level{audit.OK, audit.Warning, audit.Unsafe, audit.Leak} {
		for _, finding := range report.Findings {
			if finding.Level != level {
				continue
			}
			say(c, "%-8s %s", finding.Level, finding.Message)
			if finding.Fix != "" {
				say(c, "%-8s fix: %s", "", finding.Fix)
			}
		}
	}
	say(c, "")
	say(c, "leaks: %d, unsafe settings: %d, warnings: %d", report.Count(audit.Leak), report.Count(audit.Unsafe), report.Count(audit.Warning))
}

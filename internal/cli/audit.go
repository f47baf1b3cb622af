package cli

import (
	"github.com/urfave/cli/v2"

	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/ops/audit"
)

func auditCommand() *cli.Command {
	return &cli.Command{
		Name:      "audit",
		Usage:     "find where a PostgreSQL cluster's plaintext escapes, and unsafe settings",
		ArgsUsage: "PGDATA",
		Description: `Checks that the data directory, the WAL, the tablespaces, the log and the WAL
archive are on tdefs mounts, that swap is encrypted, that no key lies beside a
store, and that the settings are safe. The cluster may be running or stopped.
Run it as root. It changes nothing and needs no secret.

A certain leak or an unsafe setting exits 5. What cannot be known is a warning.

Examples:
  tdefs audit /var/lib/postgresql/15/main`,
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "config-file", Usage: "read the cluster's settings from `FILE`, if audit does not find it", TakesFile: true},
			&cli.StringFlag{Name: "bindir", Usage: "run postgres and pg_controldata from `DIR`, if audit does not find them", TakesFile: true},
			jsonFlag(),
		},
		Action: runAudit,
	}
}

func runAudit(c *cli.Context) error {
	args, err := arguments(c, "PGDATA")
	if err != nil {
		return err
	}
	report, err := audit.Run(c.Context, audit.Options{DataDir: args[0], ConfigFile: c.String("config-file"), BinDir: c.String("bindir")})
	if err != nil {
		return err
	}
	if !c.Bool("json") {
		printAudit(c, report)
	} else if err := printJSON(c, report); err != nil {
		return err
	}
	if report.Count(audit.Leak)+report.Count(audit.Unsafe) > 0 {
		return exitStatus(failure.Damage)
	}
	return nil
}

func printAudit(c *cli.Context, report audit.Report) {
	state := "stopped"
	if report.Running {
		state = "running"
	}
	say(c, "PostgreSQL %s in %s, %s", report.Version, report.DataDir, state)
	if report.ConfigFile != "" {
		say(c, "configured by %s", report.ConfigFile)
	}
	say(c, "")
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

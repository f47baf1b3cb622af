package cli

import (
	"github.com/urfave/cli/v2"

	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/ops/audit"
)

func auditCommand() *cli.Command {
	return &cli.Command{
		Name:      "audit",
		Usage:     "report what is encrypted in a PostgreSQL cluster, and what leaks",
		ArgsUsage: "PGDATA",
		Description: `Prints a report for an auditor: what each volume holds, its cipher, its slots
and its last rotation. It checks that the data directory, the WAL, the
tablespaces, the log and the WAL archive are on tdefs mounts, that no old archive
is left in the clear, that swap is encrypted, that no key lies beside a store,
and that the settings are safe. The cluster may be running or stopped.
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
	report, err := audit.Run(c.Context, audit.Options{
		DataDir: args[0], ConfigFile: c.String("config-file"), BinDir: c.String("bindir"), TdefsVersion: Version(),
	})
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

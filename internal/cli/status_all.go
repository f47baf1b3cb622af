package cli

import (
	"cmp"
	"fmt"
	"text/tabwriter"

	"github.com/urfave/cli/v2"

	"github.com/tdefs/tdefs/internal/ops/status"
	"github.com/tdefs/tdefs/internal/progress"
)

func runStatusOfAll(c *cli.Context) error {
	if c.IsSet("keyring") {
		return usageError(c, "--keyring needs a STORE or MOUNTPOINT")
	}
	reports, err := status.All(c.Context)
	if err != nil {
		return err
	}
	var trouble error
	for _, r := range reports {
		addCipherWarning(r)
		trouble = cmp.Or(trouble, troubleWith(r))
	}
	if c.Bool("json") {
		return cmp.Or(printJSON(c, reports), trouble)
	}
	return cmp.Or(printVolumes(c, reports), trouble)
}

func printVolumes(c *cli.Context, reports []*status.Report) error {
	if len(reports) == 0 {
		say(c, "No tdefs volume is mounted.")
		return nil
	}
	table := tabwriter.NewWriter(c.App.Writer, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "MOUNTPOINT\tSTATE\tCIPHER\tFREE\tSTORE")
	for _, r := range reports {
		state, cipher, free := string(r.State), "-", "-"
		if r.ReadOnly {
			state += ",ro"
		}
		if r.Cipher != 0 {
			cipher = r.Cipher.String()
		}
		if r.Space.Bytes > 0 {
			free = progress.Bytes(r.Space.FreeBytes)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", printable(r.MountPoint), state, cipher, free, printable(r.Store))
	}
	err := table.Flush()
	for _, r := range reports {
		for _, warning := range r.Warnings {
			say(c, "Warning: %s: %s", r.MountPoint, warning)
		}
	}
	return err
}

package cli

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/tdefs/tdefs/internal/escape"
	"github.com/tdefs/tdefs/internal/keylog"
	"github.com/tdefs/tdefs/internal/progress"
	"github.com/tdefs/tdefs/internal/store"
)

func keyLogCommand() *cli.Command {
	return &cli.Command{
		Name:      "log",
		Usage:     "show who unlocked the volume or changed its keys; needs no secret",
		ArgsUsage: "STORE",
		Description: `Shows the store's own records, oldest first. Whoever can write to the store can
alter them, so ship the copies that go to syslog off the host.

Examples:
  tdefs key log /srv/pg.store
  tdefs key log --json /srv/pg.store`,
		Flags:  []cli.Flag{jsonFlag()},
		Action: runKeyLog,
	}
}

// keyLog returns where the running command's uses of a store's keys are recorded.
func keyLog(c *cli.Context, dir string) keylog.Log {
	command := strings.TrimPrefix(c.Command.HelpName, c.App.HelpName+" ")
	return keylog.Log{
		Command: command,
		Store:   dir,
		// The store that a backup command unlocks is the backup, which must not change.
		ReadOnly: c.Bool("read-only") || strings.HasPrefix(command, "backup "),
		Warn:     func(message string) { warn(c, "%s", message) },
	}
}

func runKeyLog(c *cli.Context) error {
	// A CSI volume's log is beside its store, and a store's may outlive its data.
	if _, err := os.Lstat(filepath.Join(c.Args().First(), keylog.Name)); err == nil && c.NArg() == 1 {
		return showKeyLog(c, c.Args().First())
	}
	return onStore(func(c *cli.Context, store *store.Store) error { return showKeyLog(c, store.Path()) })(c)
}

func showKeyLog(c *cli.Context, dir string) error {
	records, damaged, err := keylog.Read(dir)
	if err != nil {
		return err
	}
	if damaged > 0 {
		warn(c, "left out %s of the key log that a crash, a full disk or an edit has damaged", progress.Count(int64(damaged), "line"))
	}
	if c.Bool("json") {
		return printJSON(c, records)
	}
	table := tabwriter.NewWriter(c.App.Writer, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "TIME\tUSER\tHOST\tCOMMAND\tEVENT\tSLOT\tRESULT")
	for _, r := range records {
		user, result := r.User, "ok"
		if r.LoginUser != "" && r.LoginUser != r.User {
			user += " (" + r.LoginUser + ")"
		}
		if !r.OK {
			result = "FAILED: " + r.Reason
		}
		cells := []string{r.Time.Format(time.RFC3339), user, r.Host, r.Command, string(r.Event), r.Slot, result}
		for i, cell := range cells {
			cells[i] = cmp.Or(escape.Text(cell), "-")
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
}

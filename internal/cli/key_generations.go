package cli

import (
	"bufio"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
	"golang.org/x/term"

	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/ops/rekey"
	"github.com/tdefs/tdefs/internal/progress"
	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/keys"
)

func keyRotateCommand() *cli.Command {
	return &cli.Command{
		Name:      "rotate",
		Usage:     "add a generation, which new files use at once",
		ArgsUsage: "STORE",
		Description: `Existing files, recycled WAL included, stay under their generations until
'tdefs rekey'.

Examples:
  tdefs key rotate --key-file /etc/tdefs/pg.key /srv/pg.store`,
		Flags:  unlockFlags(),
		Action: onGenerations(keyRotate),
	}
}

func keyPruneCommand() *cli.Command {
	return &cli.Command{
		Name:      "prune",
		Usage:     "destroy the retired generations that no file uses",
		ArgsUsage: "STORE",
		Description: `Backups, snapshots and clones may still need them. On a terminal, this asks first.

Examples:
  tdefs key prune --key-file /etc/tdefs/pg.key /srv/pg.store`,
		Flags: append(unlockFlags(), jsonFlag(),
			&cli.BoolFlag{Name: "yes", Usage: "do not ask, even on a terminal", DisableDefaultText: true}),
		Action: onGenerations(keyPrune),
	}
}

// onGenerations returns the action of a command that changes a store's
// generations, through its daemon or else under its lock.
func onGenerations(action func(*cli.Context, *rekey.Volume, *store.Store) error) cli.ActionFunc {
	return onStore(func(c *cli.Context, store *store.Store) error {
		keyring, err := unlock(c, store)
		if err != nil {
			return err
		}
		v, err := rekey.Open(c.Context, store, keyring)
		if err != nil {
			return err
		}
		return errors.Join(action(c, v, store), v.Close())
	})
}

func keyRotate(c *cli.Context, v *rekey.Volume, store *store.Store) error {
	id, err := v.Rotate(c.Context)
	if err != nil {
		return err
	}
	say(c, "New files now use generation %s. Back up the keyring again.", id)
	say(c, "Existing files keep their keys until: tdefs rekey %s", shellWord(store.Path()))
	return nil
}

func keyPrune(c *cli.Context, v *rekey.Volume, _ *store.Store) error {
	warn(c, "a backup, snapshot or clone from before the last re-key needs the retired generations;")
	warn(c, "after this, only a copy of the keyring from before now can open it")
	if !c.Bool("yes") && term.IsTerminal(int(os.Stdin.Fd())) {
		fmt.Fprint(c.App.ErrWriter, "Destroy the retired generations that no file uses? [y/N] ")
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n') // no answer is a no
		if answer := strings.ToLower(strings.TrimSpace(line)); answer != "y" && answer != "yes" {
			return failure.New(failure.Failed, "nothing was pruned")
		}
	}
	result, err := v.Prune(c.Context)
	warnOfFiles(c, "cannot read", result.Unreadable)
	if err != nil {
		return err
	}
	warnOfReplaced(c, v.Keyring())
	if c.Bool("json") {
		return printJSON(c, result)
	}
	for _, id := range result.Pruned {
		say(c, "Destroyed generation %s.", id)
	}
	for _, id := range slices.SortedFunc(maps.Keys(result.InUse), func(a, b keys.ID) int { return slices.Compare(a[:], b[:]) }) {
		say(c, "Kept generation %s, used by %s; 'tdefs rekey' moves them.", id, progress.Count(result.InUse[id], "file"))
	}
	if len(result.Pruned)+len(result.InUse) == 0 {
		say(c, "There is no retired generation.")
	}
	return nil
}

func warnOfFiles(c *cli.Context, what string, list rekey.List) {
	for _, file := range list.Files {
		warn(c, "%s %s", what, file)
	}
	if more := list.Count - int64(len(list.Files)); more > 0 {
		warn(c, "and %d more", more)
	}
}

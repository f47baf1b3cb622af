package cli

import (
	"fmt"
	"text/tabwriter"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/tdefs/tdefs/blockcipher"
	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/keys"
)

func keyListCommand() *cli.Command {
	return &cli.Command{
		Name:      "list",
		Usage:     "show the slots and the generations; needs no secret",
		ArgsUsage: "STORE",
		Description: `Examples:
  tdefs key list /srv/pg.store
  tdefs key list --json --keyring /root/pg.keyring /srv/pg.store`,
		Flags:  []cli.Flag{keyringFlag(), jsonFlag()},
		Action: onStore(keyList),
	}
}

type keyListReport struct {
	Volume      keys.ID               `json:"volume"`
	Cipher      blockcipher.Algorithm `json:"cipher"`
	Slots       []keys.Slot           `json:"slots"`
	Generations []keys.Generation     `json:"generations"`
}

func keyList(c *cli.Context, store *store.Store) error {
	keyring, err := loadKeyring(c, store)
	if err != nil {
		return err
	}
	if c.Bool("json") {
		return printJSON(c, keyListReport{keyring.Volume(), keyring.Cipher(), keyring.Slots(), keyring.Generations()})
	}
	table := tabwriter.NewWriter(c.App.Writer, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "SLOT\tTYPE\tCREATED")
	for _, slot := range keyring.Slots() {
		fmt.Fprintf(table, "%s\t%s\t%s\n", slot.Name, slot.Type, slot.Created.Format(time.RFC3339))
	}
	fmt.Fprintln(table, "\nGENERATION\tSTATE\tCREATED")
	for _, generation := range keyring.Generations() {
		state := "retired"
		if generation.Current {
			state = "current"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\n", generation.ID, state, generation.Created.Format(time.RFC3339))
	}
	return table.Flush()
}

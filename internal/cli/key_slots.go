package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/tdefs/tdefs/internal/daemon/control"
	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/keys"
)

func keyAddCommand() *cli.Command {
	return &cli.Command{
		Name:      "add",
		Usage:     "add a slot: one more way to unlock the volume",
		ArgsUsage: "STORE",
		Description: `Examples:
  tdefs key add --name boot --new-key-file /etc/tdefs/pg.key /srv/pg.store
  tdefs key add --name paper --recovery /srv/pg.store
  tdefs key add --name vault --key-file /etc/tdefs/pg.key --new-vault-key pg /srv/pg.store`,
		Flags:  slotFlags("call the slot `NAME` (required)"),
		Action: onStore(keyAdd),
	}
}

func keyChangeCommand() *cli.Command {
	return &cli.Command{
		Name:      "change",
		Usage:     "replace a slot's secret",
		ArgsUsage: "STORE",
		Description: `This re-encrypts nothing and does not protect old backups. If the old secret
has leaked, run 'tdefs rekey' afterwards.

Examples:
  tdefs key change /srv/pg.store
  tdefs key change --key-file old.key --new-key-file new.key /srv/pg.store
  tdefs key change --name default --key-file boot.key /srv/pg.store`,
		Flags:  slotFlags("change the slot `NAME`, in place of the one that unlocks"),
		Action: onStore(keyChange),
	}
}

func keyRemoveCommand() *cli.Command {
	return &cli.Command{
		Name:      "remove",
		Usage:     "remove a slot, unless it is the last",
		ArgsUsage: "STORE",
		Description: `This re-encrypts nothing and does not protect old backups. If the slot's secret
has leaked, run 'tdefs rekey' afterwards.

Examples:
  tdefs key remove --name alice /srv/pg.store`,
		Flags:  append(unlockFlags(), &cli.StringFlag{Name: "name", Usage: "remove the slot `NAME` (required)"}),
		Action: onStore(keyRemove),
	}
}

func slotFlags(nameUsage string) []cli.Flag {
	return slices.Concat(unlockFlags(), newSecretFlags(), []cli.Flag{
		&cli.StringFlag{Name: "name", Usage: nameUsage},
		&cli.BoolFlag{Name: "recovery", Usage: "in place of NEW, make a recovery key and print it once", DisableDefaultText: true},
	})
}

func keyAdd(c *cli.Context, store *store.Store) error {
	name := c.String("name")
	if name == "" {
		return usageError(c, "missing --name")
	}
	if err := checkNewSecretFlags(c); err != nil {
		return err
	}
	keyring, err := unlock(c, store)
	if err != nil {
		return err
	}
	if err := keyring.CanAddSlot(name); err != nil {
		return err
	}
	if err := setSlot(c, keyring, name, keyring.AddSlot); err != nil {
		return err
	}
	control.KeyringChanged(c.Context, store)
	tellOfSlot(c, "Added slot %q.", name)
	return nil
}

func keyChange(c *cli.Context, store *store.Store) error {
	if c.IsSet("name") && c.String("name") == "" {
		return usageError(c, "--name is empty")
	}
	if err := checkNewSecretFlags(c); err != nil {
		return err
	}
	keyring, err := unlock(c, store)
	if err != nil {
		return err
	}
	name := cmp.Or(c.String("name"), keyring.Slot())
	old, err := keyring.FindSlot(name)
	if err != nil {
		return err
	}
	if err := setSlot(c, keyring, name, keyring.ChangeSlot); err != nil {
		return err
	}
	control.KeyringChanged(c.Context, store)
	tellOfSlot(c, "Changed slot %q.", name)
	tellRevocationLimits(c, store)
	warnOfReplaced(c, keyring.Keyring)
	if old.Type == "recovery" && !c.IsSet("name") && !c.Bool("recovery") {
		warn(c, "the recovery key no longer works, since its slot is the one that changed; make another with 'tdefs key add --recovery'")
	}
	return nil
}

func keyRemove(c *cli.Context, store *store.Store) error {
	name := c.String("name")
	if name == "" {
		return usageError(c, "missing --name")
	}
	keyring, err := unlock(c, store)
	if err != nil {
		return err
	}
	if err := keyring.RemoveSlot(c.Context, name); err != nil {
		return err
	}
	control.KeyringChanged(c.Context, store)
	say(c, "Removed slot %q.", name)
	tellRevocationLimits(c, store)
	warnOfReplaced(c, keyring.Keyring)
	return nil
}

// checkNewSecretFlags finds a mistake in NEW before any secret is asked for.
func checkNewSecretFlags(c *cli.Context) error {
	source, err := sourceFromFlags(c, newPrefix)
	if err == nil && source.Named() && c.Bool("recovery") {
		return usageError(c, "--recovery makes the new secret itself, and cannot be used with a --new- flag")
	}
	return err
}

// setSlot passes the new secret to set, which adds or changes a slot.
func setSlot(c *cli.Context, keyring *keys.Unlocked, name string, set func(context.Context, string, *keys.Secret) error) error {
	if !c.Bool("recovery") {
		secret, err := newSecret(c, newPrefix, keyring.Path())
		if err != nil {
			return err
		}
		return set(c.Context, name, secret)
	}
	// Shown first: a slot whose key nobody saw could be the only one left.
	secret, text := keys.NewRecoveryKey()
	if _, err := fmt.Fprintln(c.App.Writer, text); err != nil {
		return fmt.Errorf("cannot print the recovery key, so the keyring is unchanged: %w", err)
	}
	if err := set(c.Context, name, secret); err != nil {
		return fmt.Errorf("saving the recovery key just printed failed: %w", err)
	}
	tellOfSlot(c, "Write this recovery key down and keep it away from the store. It is not shown again.")
	tellOfSlot(c, "To use it, type it in place of the passphrase; case, spaces and dashes do not matter.")
	return nil
}

// tellOfSlot leaves standard output to a recovery key, so that it can be piped.
func tellOfSlot(c *cli.Context, format string, args ...any) {
	if c.Bool("recovery") {
		fmt.Fprintln(c.App.ErrWriter, printable(fmt.Sprintf(format, args...)))
	} else {
		say(c, format, args...)
	}
}

func tellRevocationLimits(c *cli.Context, store *store.Store) {
	tellOfSlot(c, "This re-encrypts nothing and does not protect old backups: the old secret and")
	tellOfSlot(c, "an old copy of the keyring still open the data, new writes included.")
	tellOfSlot(c, "If the secret has leaked, replace the master key too: tdefs rekey %s", shellWord(store.Path()))
	own, ownErr := os.Stat(store.KeyringPath())
	if given, err := os.Stat(c.String("keyring")); ownErr == nil && err == nil && !os.SameFile(own, given) {
		warn(c, "the store has a keyring of its own, %s, which is unchanged", store.KeyringPath())
	}
}

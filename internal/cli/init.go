package cli

import (
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/tdefs/tdefs/blockcipher"
	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/mount"
	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/keys"
)

func initCommand() *cli.Command {
	var ciphers []string
	for _, cipher := range blockcipher.Algorithms() {
		ciphers = append(ciphers, cipher.String())
	}
	return &cli.Command{
		Name:      "init",
		Usage:     "create a volume",
		ArgsUsage: "STORE",
		Description: `Creates an empty volume in STORE, which must be new, empty, or hold only
lost+found. The secret becomes the slot named "default".

Examples:
  tdefs init --owner postgres /srv/pg.store
  tdefs init --key-file /etc/tdefs/pg.key --cipher aes-128-xts /srv/pg.store`,
		Flags: append([]cli.Flag{
			&cli.StringFlag{Name: "cipher", Value: blockcipher.AES256XTS.String(), Usage: "encrypt with `NAME`: " + strings.Join(ciphers, ", ")},
			&cli.BoolFlag{Name: "allow-keystream-reuse", DisableDefaultText: true, Usage: "accept the weakness of a CTR cipher"},
			&cli.StringFlag{Name: "owner", Usage: "give the volume's top directory to `USER[:GROUP]`"},
		}, unlockFlags()...),
		Action: runInit,
	}
}

func runInit(c *cli.Context) error {
	args, err := arguments(c, "STORE")
	if err != nil {
		return err
	}
	cipher, err := blockcipher.Parse(c.String("cipher"))
	if err != nil {
		return usageError(c, "%w", err)
	}
	if cipher.ReusesKeystream() && !c.Bool("allow-keystream-reuse") {
		return failure.New(failure.Usage, "%s", keystreamWarning(cipher)).
			WithHint("use %s, or accept that with --allow-keystream-reuse", blockcipher.AES256XTS)
	}
	var owner *store.Owner
	if c.IsSet("owner") {
		if owner, err = store.ParseOwner(c.String("owner")); err != nil {
			return err
		}
	}
	dir := args[0]
	// The secret comes first, so that Ctrl-C at the prompt leaves nothing behind.
	if err := store.CanCreate(dir); err != nil {
		return err
	}
	keyring, err := newKeyring(c, dir, cipher)
	if err != nil {
		return err
	}
	err = store.Create(dir, owner, func(string) (keys.ID, error) {
		return keyring.Volume(), keyring.Save(keyring.Path())
	})
	if err != nil {
		return err
	}
	if path, err := mount.Resolve(dir); err == nil {
		keyLog(c, path).Created(keyring)
	}
	say(c, "Created a volume in %s, encrypted with %s.", dir, cipher)
	say(c, "If you lose the keyring (%s) or its secret, you lose the data.", keyring.Path())
	say(c, "Keep a copy with 'tdefs key backup', and a second way in with 'tdefs key add --recovery'.")
	if cipher.ReusesKeystream() {
		warn(c, "%s", keystreamWarning(cipher))
	}
	return onStore(warnAboutStore)(c)
}

func warnAboutStore(c *cli.Context, s *store.Store) error {
	for _, warning := range s.Warnings() {
		warn(c, "%s", warning)
	}
	return nil
}

func keystreamWarning(cipher blockcipher.Algorithm) string {
	return fmt.Sprintf("%s reuses its keystream when data is overwritten, so two copies of the store can reveal plaintext", cipher)
}

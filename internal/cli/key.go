package cli

import "github.com/urfave/cli/v2"

func keyCommand() *cli.Command {
	return &cli.Command{
		Name:  "key",
		Usage: "manage the secrets that unlock a volume, and its master keys",
		Description: `A slot is one way to unlock a volume: a passphrase, a key file, a command or a
key service. A generation is one master key. These commands work whether or
not the volume is mounted, and need only one working secret.

Examples:
  tdefs key list /srv/pg.store
  tdefs key add --recovery --name paper /srv/pg.store
  tdefs key backup /srv/pg.store /root/pg.keyring`,
		Subcommands: []*cli.Command{
			keyListCommand(),
			keyLogCommand(),
			keyAddCommand(),
			keyChangeCommand(),
			keyRemoveCommand(),
			keyRotateCommand(),
			keyPruneCommand(),
			keyBackupCommand(),
			keyRestoreCommand(),
		},
	}
}

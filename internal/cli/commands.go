package cli

import "github.com/urfave/cli/v2"

// commands lists the commands in the order in which help shows them.
func commands() []*cli.Command {
	return []*cli.Command{
		// Volumes and mounts.
		initCommand(),
		mountCommand(),
		unmountCommand(),
		reloadCommand(),
		runCommand(),
		preloadCommand(),
		statusCommand(),
		serveCommand(),
		serverCommand(),
		keeperCommand(),
		probeCommand(),

		// Keys.
		keyCommand(),
		rekeyCommand(),

		// Moving data in and out, and checking it.
		importCommand(),
		exportCommand(),
		checkCommand(),

		// Backing up and auditing a cluster.
		backupCommand(),
		auditCommand(),

		// Containers.
		dockerPluginCommand(),

		// Measuring.
		speedCommand(),
	}
}

package cli

import (
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/urfave/cli/v2"

	"github.com/tdefs/tdefs/internal/daemon"
	"github.com/tdefs/tdefs/internal/docker"
	"github.com/tdefs/tdefs/internal/failure"
)

func dockerPluginCommand() *cli.Command {
	// Each volume has a keyring of its own.
	unlock := slices.DeleteFunc(unlockFlags(), func(f cli.Flag) bool { return f.Names()[0] == "keyring" })
	return &cli.Command{
		Name:  "docker-plugin",
		Usage: "serve encrypted volumes to Docker and Podman",
		Description: `Serves the volume plugin protocol until it is stopped. Each volume is a store
at ROOT/NAME. UNLOCK gives the default secret; the plugin never asks for one.
Mounted volumes keep running while the plugin is stopped.

Example:
  tdefs docker-plugin --key-file /etc/tdefs/docker.key --root /srv/volumes &
  docker volume create -d tdefs pgdata
  docker run -v pgdata:/var/lib/postgresql/data postgres:17`,
		Flags: append([]cli.Flag{
			&cli.StringFlag{Name: "root", Usage: "keep the stores in `DIR` (required)", TakesFile: true},
			&cli.StringFlag{Name: "socket", Usage: "listen on `PATH`", Value: docker.DefaultSocket, TakesFile: true},
			&cli.StringFlag{Name: "key-dir", Usage: "let the volume option key=NAME choose the key file `DIR`/NAME.key", TakesFile: true},
			&cli.StringFlag{
				Name: "mount-dir", Usage: "mount the volumes under `DIR`", TakesFile: true,
				DefaultText: "a directory in " + docker.MountDirParent,
			},
		}, unlock...),
		Action: runDockerPlugin,
	}
}

func runDockerPlugin(c *cli.Context) error {
	if _, err := arguments(c); err != nil {
		return err
	}
	for _, name := range []string{"root", "socket", "key-dir", "mount-dir"} {
		if c.IsSet(name) && c.String(name) == "" {
			return usageError(c, "--%s is empty", name)
		}
	}
	if !c.IsSet("root") {
		return usageError(c, "missing --root")
	}
	secret, err := unlockSource(c)
	if err != nil {
		return err
	}
	if os.Geteuid() != 0 {
		return failure.New(failure.Failed, "only root can run the volume plugin").
			WithHint("it mounts volumes for containers that run as any user")
	}
	if !secret.Named() && !c.IsSet("key-dir") {
		warn(c, "with neither an UNLOCK flag nor --key-dir, no volume can be created or mounted")
	}
	ctx, stop := signal.NotifyContext(c.Context, syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	return docker.Serve(ctx, docker.Config{
		Root:     c.String("root"),
		Socket:   c.String("socket"),
		MountDir: c.String("mount-dir"),
		KeyDir:   c.String("key-dir"),
		Secret:   secret,
		Version:  Version(),
		Logger:   slog.New(slog.NewTextHandler(c.App.ErrWriter, nil)),
	}, daemon.NotifyReady)
}

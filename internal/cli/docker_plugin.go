package cli

import (
	"log/slog"
	"os/signal"
	"syscall"

	"github.com/urfave/cli/v2"

	"github.com/tdefs/tdefs/internal/daemon"
	"github.com/tdefs/tdefs/internal/docker"
)

func dockerPluginCommand() *cli.Command {
	return &cli.Command{
		Name:  "docker-plugin",
		Usage: "serve encrypted volumes to Docker and Podman",
		Description: `Serves the volume plugin protocol until it is stopped. Each volume is a store
at ROOT/NAME. UNLOCK gives the default secret; the plugin never asks for one.
Mounted volumes keep running while the plugin is stopped.

Example:
  tdefs docker-plugin --key-file /etc/tdefs/docker.key --root /srv/volumes &
  docker run -e POSTGRES_PASSWORD \
    --mount volume-driver=tdefs,src=pgdata,dst=/var/lib/postgresql/data postgres:17`,
		Flags: ServerFlags(docker.MountDirParent,
			&cli.StringFlag{Name: "socket", Usage: "listen on `PATH`", Value: docker.DefaultSocket, TakesFile: true},
			&cli.StringFlag{Name: "key-dir", Usage: "let the volume option key=NAME choose the key file `DIR`/NAME.key", TakesFile: true},
			&cli.BoolFlag{Name: "managed", Usage: "run as Docker's managed plugin: exit, to be restarted, if mounts would not reach the host"},
		),
		Action: runDockerPlugin,
	}
}

func runDockerPlugin(c *cli.Context) error {
	secret, err := ServerSecret(c, "root")
	if err != nil {
		return err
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
		Managed:  c.Bool("managed"),
		Version:  Version(),
		Logger:   slog.New(slog.NewTextHandler(c.App.ErrWriter, nil)),
	}, daemon.NotifyReady)
}

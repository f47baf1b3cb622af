// Command tdefs-csi serves encrypted volumes to Kubernetes. It is a program of
// its own so that tdefs does not link gRPC.
package main

import (
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/urfave/cli/v2"

	tdefs "github.com/tdefs/tdefs/internal/cli"
	"github.com/tdefs/tdefs/internal/csi"
)

func main() {
	os.Exit(tdefs.RunProgram(&cli.App{
		Name:      "tdefs-csi",
		Usage:     "serve encrypted volumes to Kubernetes",
		UsageText: "tdefs-csi [UNLOCK] --root DIR --node NAME --socket PATH",
		Description: `Serves the Container Storage Interface until it is stopped. UNLOCK gives the
default secret; the driver never asks for one. Mounted volumes keep running while
it is stopped. In a container, that takes --host-pid.`,
		Flags: tdefs.ServerFlags(csi.MountDirParent,
			&cli.StringFlag{Name: "node", Usage: "the `NAME` of this Kubernetes node (required)"},
			&cli.StringFlag{Name: "socket", Usage: "listen on `PATH` (required)"},
			&cli.IntFlag{Name: "host-pid", Usage: "serve mounts in the namespaces of process `PID`, with the tdefs that is beside this program", DefaultText: "none"},
			&cli.StringFlag{Name: "host-cgroup", Usage: "with --host-pid, serve mounts in the cgroup `DIR`", Value: "/sys/fs/cgroup/tdefs-csi"},
		),
		Action: run,
	}, os.Args))
}

func run(c *cli.Context) error {
	secret, err := tdefs.ServerSecret(c, "root", "node", "socket")
	if err != nil {
		return err
	}
	config := csi.Config{
		Root:     c.String("root"),
		Node:     c.String("node"),
		Socket:   c.String("socket"),
		MountDir: c.String("mount-dir"),
		Secret:   secret,
		Version:  tdefs.Version(),
		Logger:   slog.New(slog.NewTextHandler(os.Stderr, nil)),
	}
	if c.IsSet("host-pid") {
		self, err := os.Executable()
		if err != nil {
			return err
		}
		config.Host = &csi.Host{PID: c.Int("host-pid"), Cgroup: c.String("host-cgroup"), Program: filepath.Join(filepath.Dir(self), "tdefs")}
	}
	ctx, stop := signal.NotifyContext(c.Context, syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	return csi.Serve(ctx, config)
}

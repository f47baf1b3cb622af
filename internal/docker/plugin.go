package docker

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"os/exec"
	"time"

	"github.com/tdefs/tdefs/internal/keysource"
	"github.com/tdefs/tdefs/internal/rootsocket"
	"github.com/tdefs/tdefs/internal/volume"
)

const (
	// DefaultSocket is where Docker looks for the driver named tdefs.
	DefaultSocket = "/run/docker/plugins/tdefs.sock"
	// MountDirParent holds the mount directory unless one is chosen. It is
	// outside the root, so that a backup of the root takes no plaintext.
	MountDirParent = "/run/tdefs-docker"

	sweepInterval = 3 * time.Second
	// stopTimeout is below the 10 s that Docker gives a managed plugin.
	stopTimeout = 8 * time.Second
)

// Config is what the administrator chooses.
type Config struct {
	Root     string           // the directory of the stores
	Socket   string           // the path to listen on
	MountDir string           // the directory of the mount points; optional
	KeyDir   string           // the directory of the named keys; optional
	Secret   keysource.Source // the default secret; optional
	Managed  bool             // Docker runs the plugin in a container, and restarts it
	Version  string           // the release that the daemons report
	Logger   *slog.Logger
}

// Plugin is a volume driver.
type Plugin struct {
	Config
	started time.Time
	volumes *volume.Root
}

// Serve answers engines until ctx ends, and calls ready once it listens. It
// leaves the mounted volumes running, and the next Serve takes them over.
func Serve(ctx context.Context, config Config, ready func() error) error {
	p := &Plugin{Config: config, started: time.Now()}
	var err error
	p.volumes, err = volume.Open(volume.Config{
		Command: "docker-plugin",
		Dir:     p.Root, MountDir: p.MountDir, MountDirParent: MountDirParent,
		InUse: p.inUse, Launch: (*exec.Cmd).Start, Version: p.Version, Logger: p.Logger,
	})
	if err != nil {
		return err
	}
	defer p.volumes.Close() //nolint:errcheck // only locked
	if p.Managed {
		if err := p.checkPropagation(); err != nil {
			return err
		}
	}
	listener, err := rootsocket.Listen(p.Socket)
	if err != nil {
		return err
	}
	server := &http.Server{
		Handler:           p.handler(),
		ConnContext:       func(ctx context.Context, c net.Conn) context.Context { return withCaller(ctx, c.(rootsocket.Conn).PID) },
		ReadHeaderTimeout: time.Minute,
		MaxHeaderBytes:    maxRequest,
		ErrorLog:          slog.NewLogLogger(p.Logger.Handler(), slog.LevelWarn),
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	p.Logger.Info("listening", "socket", listener.Addr(), "root", p.volumes.Dir, "mounts", p.volumes.MountDir)
	if err := ready(); err != nil {
		p.Logger.Warn("cannot report readiness", "error", err)
	}

	for {
		select {
		case err := <-failed:
			return err
		case <-time.After(sweepInterval):
			if err := p.sweep(ctx); err != nil {
				p.Logger.Warn("cannot look for unused volumes", "error", err)
			}
		case <-ctx.Done():
			deadline, cancel := context.WithTimeout(context.Background(), stopTimeout)
			defer cancel()
			_ = server.Shutdown(deadline) // any call may be cut short without harm
			return nil
		}
	}
}

package docker

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/flock"
	"github.com/tdefs/tdefs/internal/keysource"
	"github.com/tdefs/tdefs/internal/mount"
)

const (
	// DefaultSocket is where Docker looks for the driver named tdefs.
	DefaultSocket = "/run/docker/plugins/tdefs.sock"
	// MountDirParent holds the mount directory unless one is chosen. It is
	// outside the root, so that a backup of the root takes no plaintext.
	MountDirParent = "/run/tdefs-docker"

	sweepInterval = 3 * time.Second
	// stopPatience is below the 10 s that Docker gives a managed plugin.
	stopPatience = 8 * time.Second
)

// Config is what the administrator chooses.
type Config struct {
	Root     string           // the directory of the stores
	Socket   string           // the path to listen on
	MountDir string           // the directory of the mount points; optional
	KeyDir   string           // the directory of the named keys; optional
	Secret   keysource.Source // the default secret; optional
	Version  string           // the release that the daemons report
	Logger   *slog.Logger
}

// Plugin is a volume driver.
type Plugin struct {
	Config
	started   time.Time
	locks     nameLocks
	stretches *semaphore.Weighted
}

// Serve answers engines until ctx ends, and calls ready once it listens. It
// leaves the mounted volumes running, and the next Serve takes them over.
func Serve(ctx context.Context, config Config, ready func() error) error {
	p := &Plugin{Config: config, started: time.Now(), stretches: semaphore.NewWeighted(maxStretches)}
	p.Secret.Interactive = false
	if err := p.makeDirs(); err != nil {
		return err
	}
	root, err := lockRoot(p.Root)
	if err != nil {
		return err
	}
	defer root.Close() //nolint:errcheck // only locked
	leftovers, err := p.leftovers()
	if err != nil {
		return err
	}
	socket, err := filepath.Abs(p.Socket)
	if err != nil {
		return err
	}
	listener, err := listen(socket)
	if err != nil {
		return fmt.Errorf("cannot listen on %s: %w", socket, err)
	}
	server := &http.Server{
		Handler:           p.handler(),
		ConnContext:       func(ctx context.Context, c net.Conn) context.Context { return withCaller(ctx, c.(rootConn).pid) },
		ReadHeaderTimeout: time.Minute,
		MaxHeaderBytes:    maxRequest,
		ErrorLog:          slog.NewLogLogger(p.Logger.Handler(), slog.LevelWarn),
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	go p.destroy(leftovers)
	p.Logger.Info("listening", "socket", socket, "root", p.Root, "mounts", p.MountDir)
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
			patience, cancel := context.WithTimeout(context.Background(), stopPatience)
			defer cancel()
			_ = server.Shutdown(patience) // any call may be cut short without harm
			return nil
		}
	}
}

// makeDirs makes the root and the mount directory, and spells them as the mount table does.
func (p *Plugin) makeDirs() (err error) {
	if p.Root, err = privateDir(p.Root); err != nil {
		return fmt.Errorf("cannot use the root: %w", err)
	}
	if p.MountDir == "" {
		sum := sha256.Sum256([]byte(p.Root))
		p.MountDir = filepath.Join(MountDirParent, fmt.Sprintf("%x", sum[:6]))
	}
	if p.MountDir, err = privateDir(p.MountDir); err != nil {
		return fmt.Errorf("cannot use the mount directory: %w", err)
	}
	if mount.Within(p.MountDir, p.Root) || mount.Within(p.Root, p.MountDir) {
		return failure.New(failure.Usage, "the root %s and the mount directory %s overlap", p.Root, p.MountDir).
			WithHint("keep them apart, or a backup of the root would hold plaintext")
	}
	return nil
}

func privateDir(path string) (string, error) {
	if err := os.MkdirAll(filepath.Dir(filepath.Clean(path)), 0o755); err != nil {
		return "", err
	}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return "", err
	}
	return mount.Resolve(path)
}

// lockRoot keeps a second plugin out, which would destroy the stores that this one is making.
func lockRoot(path string) (*os.File, error) {
	root, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	// The plugin that is being replaced may be on its way out.
	if err = flock.Wait(context.Background(), root, 2*time.Second); err == nil {
		return root, nil
	}
	_ = root.Close()
	if errors.Is(err, flock.ErrHeld) {
		return nil, failure.New(failure.Busy, "another plugin serves %s", path).WithHint("stop it, or choose another --root")
	}
	return nil, fmt.Errorf("cannot lock %s: %w", path, err)
}

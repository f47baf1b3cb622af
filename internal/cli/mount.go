package cli

import (
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/tdefs/tdefs/blockcipher"
	"github.com/tdefs/tdefs/internal/daemon"
	"github.com/tdefs/tdefs/internal/daemon/control"
	"github.com/tdefs/tdefs/internal/mount"
	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/keys"
)

func mountCommand() *cli.Command {
	return &cli.Command{
		Name:      "mount",
		Usage:     "show a volume in the clear at a mount point",
		ArgsUsage: "STORE MOUNTPOINT",
		Description: `Mounts STORE on MOUNTPOINT, an empty directory, and returns once the mount
answers. A daemon stays behind to serve it. As root, it also makes the bare
mount point immutable, so that nothing is written there in the clear later.

Examples:
  tdefs mount /srv/pg.store /srv/pg
  tdefs mount --key-file /etc/tdefs/pg.key --metrics 127.0.0.1:9733 /srv/pg.store /srv/pg
  tdefs mount --read-only /backup/pg.store /mnt/restore`,
		Flags: slices.Concat([]cli.Flag{
			&cli.BoolFlag{Name: "foreground", DisableDefaultText: true, Usage: "stay until the volume is unmounted, and log to standard error"},
		}, daemonFlags(), unlockFlags()),
		Action: runMount,
	}
}

// daemonFlags are the flags that mount and run share.
func daemonFlags() []cli.Flag {
	return []cli.Flag{
		&cli.BoolFlag{Name: "read-only", DisableDefaultText: true, Usage: "refuse writes, and write nothing to the store"},
		&cli.BoolFlag{Name: "preload", DisableDefaultText: true, Usage: "let programs that 'tdefs preload' starts read and write the store directly"},
		&cli.StringFlag{Name: "context", Usage: "give every file the SELinux label `CONTEXT`"},
		&cli.StringFlag{Name: "metrics", Usage: "serve /metrics and /health on `HOST:PORT`"},
		&cli.StringFlag{Name: "log-file", TakesFile: true, DefaultText: "STORE/" + daemon.LogName, Usage: "keep the log in `FILE`"},
		&cli.StringFlag{Name: "log-level", Value: "info", Usage: "log from `LEVEL` up: debug, info, warn or error"},
		&cli.StringFlag{Name: "log-format", Value: "text", Usage: "write the log as `FORMAT`: text or json"},
	}
}

func runMount(c *cli.Context) error {
	args, err := arguments(c, "STORE", "MOUNTPOINT")
	if err != nil {
		return err
	}
	config, set, err := prepareMount(c, args[0], args[1])
	if err != nil {
		return err
	}
	ready := func(status control.Status) {
		warnAboutMount(c, status)
		if status.Guard.Set {
			say(c, "The bare directory %s is now immutable, so that nothing is written there in the clear.", status.MountPoint)
			say(c, "To undo that, after unmounting: chattr -i %s", shellWord(status.MountPoint))
		}
		if err := daemon.NotifyMounted(status); err != nil {
			warn(c, "%v", err)
		}
	}
	if c.Bool("foreground") {
		return daemon.Serve(config, set, ready)
	}
	status, err := daemon.Start(c.Context, config, set)
	if err == nil {
		ready(status)
	}
	return err
}

// prepareMount checks the flags and the paths, and only then asks for the secret.
func prepareMount(c *cli.Context, storeDir, point string) (daemon.Config, *keys.Set, error) {
	config, err := daemonConfig(c)
	if err != nil {
		return config, nil, err
	}
	store, err := store.Open(storeDir)
	if err != nil {
		return config, nil, err
	}
	defer store.Close() //nolint:errcheck // not locked
	if err := control.Preflight(c.Context, store, point); err != nil {
		return config, nil, err
	}
	keyring, err := unlock(c, store)
	if err != nil {
		return config, nil, err
	}
	// A slip of the shell's completion must not append lines to a key.
	for _, path := range []string{keyring.Path(), c.String("key-file"), c.String("passphrase-file")} {
		if isSameFile(config.LogFile, path) {
			return config, nil, usageError(c, "--log-file %s holds keys", config.LogFile)
		}
	}
	config.Store, config.MountPoint, config.Keyring = store.Path(), point, keyring.Path()
	return config, keyring.Set(), nil
}

func isSameFile(a, b string) bool {
	first, errFirst := os.Stat(a)
	second, errSecond := os.Stat(b)
	return errFirst == nil && errSecond == nil && os.SameFile(first, second)
}

func daemonConfig(c *cli.Context) (config daemon.Config, err error) {
	config = daemon.Config{ReadOnly: c.Bool("read-only"), Preload: c.Bool("preload"), Metrics: c.String("metrics"), Version: Version()}
	if c.IsSet("context") {
		if config.Context, err = mount.ParseContext(c.String("context")); err != nil {
			return config, usageError(c, "--context: %w", err)
		}
	}
	if _, port, err := net.SplitHostPort(config.Metrics); c.IsSet("metrics") && (err != nil || port == "") {
		return config, usageError(c, "--metrics %q is not HOST:PORT, such as 127.0.0.1:9733", config.Metrics)
	}
	if config.LogLevel.UnmarshalText([]byte(c.String("log-level"))) != nil {
		return config, usageError(c, "unknown log level %q: expected debug, info, warn or error", c.String("log-level"))
	}
	if config.LogJSON = strings.EqualFold(c.String("log-format"), "json"); !config.LogJSON && !strings.EqualFold(c.String("log-format"), "text") {
		return config, usageError(c, "unknown log format %q: expected text or json", c.String("log-format"))
	}
	if c.IsSet("log-file") {
		if c.String("log-file") == "" {
			return config, usageError(c, "--log-file is empty")
		}
		config.LogFile, err = filepath.Abs(c.String("log-file"))
	}
	return config, err
}

func warnAboutMount(c *cli.Context, status control.Status) {
	for _, warning := range status.Warnings {
		warn(c, "%s", warning)
	}
	if status.Guard.Problem != "" {
		warn(c, "cannot make the bare directory %s immutable (%s): while the volume is not mounted, what is written there is in the clear",
			status.MountPoint, status.Guard.Problem)
	}
	if !blockcipher.Hardware() {
		warn(c, "no hardware AES is in use: the mount will be slow, and its timing may leak keys to other programs on this machine")
	}
	if status.Cipher.ReusesKeystream() {
		warn(c, "%s", keystreamWarning(status.Cipher))
		if c.Bool("preload") {
			warn(c, "the direct path needs an XTS cipher, so --preload only makes this volume slower")
		}
	}
}

// serveCommand is the background daemon, which daemon.Start runs.
func serveCommand() *cli.Command {
	return &cli.Command{
		Name:   daemon.ServeCommand,
		Hidden: true,
		Action: func(*cli.Context) error { return exitStatus(daemon.ServeBackground()) },
	}
}

// probeCommand is the part of the health check that runs outside the daemon.
func probeCommand() *cli.Command {
	return &cli.Command{
		Name:   daemon.ProbeCommand,
		Hidden: true,
		Action: func(c *cli.Context) error {
			args, err := arguments(c, "MOUNTPOINT", "DEVICE")
			if err != nil {
				return err
			}
			return daemon.ProbeMount(args[0], args[1])
		},
	}
}

package daemon

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/tdefs/tdefs/internal/daemon/logfile"
	"github.com/tdefs/tdefs/internal/escape"
	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/mount"
	"github.com/tdefs/tdefs/keys"
)

// LogName is the name of a background daemon's log in the store. It lies
// there so that it moves and goes with the volume, and needs no set-up.
const LogName = "tdefs.log"

// logLimit is the size at which the log file is rotated.
const logLimit = 4 << 20

// backgroundLog returns where a background daemon logs unless it is told.
func backgroundLog(store string, volume keys.ID, readOnly bool) (string, error) {
	if !readOnly {
		return filepath.Join(store, LogName), nil
	}
	// A read-only mount writes nothing to its store.
	dir := os.Getenv("XDG_STATE_HOME")
	switch {
	case filepath.IsAbs(dir):
	case os.Geteuid() == 0:
		dir = "/var/log"
	default:
		home, err := os.UserHomeDir()
		if err != nil {
			return "", err
		}
		dir = filepath.Join(home, ".local", "state")
	}
	dir = filepath.Join(dir, "tdefs")
	return filepath.Join(dir, fmt.Sprintf("%s.log", volume)), os.MkdirAll(dir, 0o700)
}

func (d *daemon) openLog() error {
	var out io.Writer = os.Stderr
	if d.config.LogFile != "" {
		if err := d.openLogFile(d.config.LogFile); err != nil {
			return failure.WithHint(err, "choose another place with --log-file")
		}
		out, d.status.LogFile = d.logFile, d.config.LogFile
	}
	d.logTo(out)
	return nil
}

func (d *daemon) logTo(out io.Writer) {
	options := &slog.HandlerOptions{Level: d.config.LogLevel}
	if d.config.LogJSON {
		d.log = slog.New(slog.NewJSONHandler(escape.JSON(out), options))
	} else {
		d.log = slog.New(slog.NewTextHandler(out, options))
	}
	slog.SetDefault(d.log) // for the libraries
}

// reopenLog is openLog in a later process of the mount. After an error, it logs
// to standard error.
func (d *daemon) reopenLog() (err error) {
	if d.status.LogFile != "" {
		if d.logFile, err = logfile.Open(d.status.LogFile, logLimit); d.logFile != nil {
			d.logTo(d.logFile)
			return nil
		}
	}
	d.logTo(os.Stderr)
	return err
}

func (d *daemon) openLogFile(path string) (err error) {
	// Writing to the bare mount point would leave it unusable next time.
	if dir, err := mount.Resolve(filepath.Dir(path)); err == nil &&
		(mount.Within(dir, d.status.MountPoint) || mount.Within(dir, d.store.Data().Name())) {
		return failure.New(failure.Usage, "the log %s cannot be inside the volume", path)
	}
	d.logFile, err = logfile.Open(path, logLimit)
	// The store's own log may be root's from an earlier mount, or a restored
	// link. That is no reason to keep a database down.
	if d.logFile == nil && path == filepath.Join(d.store.Path(), LogName) && os.Rename(path, path+".1") == nil {
		d.logFile, err = logfile.Open(path, logLimit)
	}
	if d.logFile == nil {
		return err
	}
	if err != nil {
		d.status.Warnings = append(d.status.Warnings, err.Error())
	}
	return nil
}

// Package daemon is the life of the process that serves one mount: it takes
// the store's lock, mounts, answers on the control socket, and syncs and
// unlocks at the end. Start and Unmount drive such a process from outside.
package daemon

import (
	"log/slog"
	"time"

	"github.com/tdefs/tdefs/blockcipher"
	"github.com/tdefs/tdefs/internal/daemon/harden"
	"github.com/tdefs/tdefs/internal/mount"
	"github.com/tdefs/tdefs/keys"
)

// Config describes a mount. Only Store and MountPoint are required.
type Config struct {
	Store      string
	MountPoint string
	// Keyring is the file that the keys came from, if not the store's own.
	Keyring  string
	ReadOnly bool
	// Metrics is the HOST:PORT on which to serve metrics and the health check.
	Metrics string
	// LogFile defaults to standard error, and for Start to LogName in the store.
	LogFile  string
	LogLevel slog.Level
	LogJSON  bool
	// Version is the release that status and the metrics report.
	Version string
}

// Status is what a daemon says about itself.
type Status struct {
	PID        int                   `json:"pid"`
	Version    string                `json:"version"`
	Started    time.Time             `json:"started"`
	MountPoint string                `json:"mount_point"`
	Device     string                `json:"device"` // of the mount, as MAJOR:MINOR
	ReadOnly   bool                  `json:"read_only"`
	Keyring    string                `json:"keyring"`
	Cipher     blockcipher.Algorithm `json:"cipher"`
	Generation keys.ID               `json:"generation"` // the one that new files get
	LogFile    string                `json:"log_file,omitempty"`
	Metrics    string                `json:"metrics,omitempty"` // the address listened on
	Guard      mount.Guard           `json:"immutable_flag"`
	Hardening  harden.Report         `json:"hardening"`
	// Warnings are what went wrong at the start without preventing the mount.
	Warnings []string `json:"warnings,omitempty"`
	// Closing is set from the end of the mount until the store is unlocked.
	Closing bool `json:"closing"`
}

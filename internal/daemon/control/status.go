package control

import (
	"time"

	"github.com/tdefs/tdefs/blockcipher"
	"github.com/tdefs/tdefs/internal/daemon/harden"
	"github.com/tdefs/tdefs/internal/daemon/keyguard"
	"github.com/tdefs/tdefs/internal/lease"
	"github.com/tdefs/tdefs/internal/mount"
	"github.com/tdefs/tdefs/keys"
)

// Status is what a daemon says about itself.
type Status struct {
	PID        int                   `json:"pid"`        // of the server
	KeeperPID  int                   `json:"keeper_pid"` // 0 while it is being replaced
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
	// Preload is set if the mount has the direct path, which Stats describes.
	Preload bool `json:"preload"`
	lease.Stats
	// Restarts counts the servers and keepers that died and were replaced.
	Restarts int `json:"restarts"`
	Reloads  int `json:"reloads"`
	// UncleanStart is set if the store's last mount ended without an unmount.
	UncleanStart bool `json:"unclean_start"`
	// Warnings are what went wrong at the start without preventing the mount.
	Warnings []string `json:"warnings,omitempty"`
	// KeyringAlarm is set while the keyring is missing or damaged.
	KeyringAlarm *keyguard.Alarm `json:"keyring_alarm,omitempty"`
	// Closing is set from the end of the mount until the store is unlocked.
	Closing bool `json:"closing"`
}

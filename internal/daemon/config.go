// Package daemon is the life of one mount's two processes. The server takes the
// store's lock, mounts, answers on the control socket, and syncs and unlocks at
// the end: see daemon.go. The keeper replaces it if it dies: see keeper.go. Start
// runs such a pair, and package control talks to it. It may touch the store, the
// mount point, its log and the unlocked keys.
package daemon

import "log/slog"

// Config describes a mount. Only Store and MountPoint are required.
type Config struct {
	Store      string
	MountPoint string
	// Keyring is the file that the keys came from, if not the store's own.
	Keyring  string
	ReadOnly bool
	// Preload grants leases to processes that have loaded the library.
	Preload bool
	// Context is the SELinux label of every file.
	Context string
	// Metrics is the HOST:PORT on which to serve metrics and the health check.
	Metrics string
	// LogFile defaults to standard error, and for Start to LogName in the store.
	LogFile  string
	LogLevel slog.Level
	LogJSON  bool
	// Version is the release that status and the metrics report.
	Version string
}

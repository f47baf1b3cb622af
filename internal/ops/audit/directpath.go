package audit

import (
	"fmt"
	"os"
	"strings"

	"github.com/tdefs/tdefs/blockcipher"
	"github.com/tdefs/tdefs/internal/daemon/control"
	"github.com/tdefs/tdefs/internal/lease"
	"github.com/tdefs/tdefs/internal/proc"
)

const (
	directCheck = "direct_path"
	libraryFix  = "start the server through 'tdefs preload', or set LD_PRELOAD in a Debian cluster's environment file; then restart it"
)

// checkDirectPath tells when a running server sends the reads and writes of a
// volume through FUSE, although it could make them itself.
func (a *auditor) checkDirectPath(daemon *control.Status) {
	if a.PID == 0 || daemon == nil || daemon.Cipher.ReusesKeystream() || !blockcipher.Hardware() {
		return
	}
	if !daemon.Preload {
		a.add(Finding{Warning, directCheck, daemon.MountPoint,
			fmt.Sprintf("%s is mounted without --preload, so the server is slower than it could be", daemon.MountPoint),
			"stop the cluster, and mount the volume again with --preload"})
	}
	// PostgreSQL overwrites its environment with its process title, so LD_PRELOAD cannot be read.
	maps, err := os.ReadFile(proc.Path(a.PID, "maps"))
	switch text := string(maps); {
	case err != nil:
		a.add(Finding{Warning, directCheck, "", fmt.Sprintf("cannot tell whether the server has loaded %s: %v", lease.Library, err), "run as root"})
	case strings.Contains(text, "/"+lease.Library+" (deleted)\n"):
		a.add(Finding{Warning, directCheck, "",
			fmt.Sprintf("the server has loaded a %s that has since been replaced, and that the mount may no longer accept", lease.Library), "restart the server"})
	case !strings.Contains(text, "/"+lease.Library+"\n"):
		a.add(Finding{Warning, directCheck, "", fmt.Sprintf("the server has not loaded %s, so it is slower than it could be", lease.Library), libraryFix})
	case daemon.Preload:
		a.add(Finding{Level: OK, Check: directCheck, Path: daemon.MountPoint, Message: "the direct path is set up for " + daemon.MountPoint})
	}
}

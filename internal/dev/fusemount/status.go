package fusemount

import (
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
)

// Daemon is part of what "tdefs status" says of the process that serves a mount.
type Daemon struct {
	PID           int   `json:"pid"`
	KeeperPID     int   `json:"keeper_pid"`
	Restarts      int   `json:"restarts"`
	Reloads       int   `json:"reloads"`
	DirectRead    int64 `json:"direct_read_bytes"`
	DirectWritten int64 `json:"direct_written_bytes"`
}

// DirectBytes returns how much preloaded processes have read and written
// without going through the mount.
func (d Daemon) DirectBytes() int64 { return d.DirectRead + d.DirectWritten }

// Status asks the given tdefs binary about the mount on point.
func Status(binary, point string) (Daemon, error) {
	var status struct{ Daemon Daemon }
	out, err := exec.Command(binary, "status", "--quick", "--json", point).Output()
	if err == nil {
		err = json.Unmarshal(out, &status)
	}
	if err == nil && status.Daemon.PID == 0 {
		err = errors.New("it names no daemon")
	}
	if err != nil {
		return Daemon{}, fmt.Errorf("tdefs status %s: %w: %s", point, err, out)
	}
	return status.Daemon, nil
}

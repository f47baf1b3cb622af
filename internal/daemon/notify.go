package daemon

import (
	"fmt"
	"net"
	"os"
	"time"

	"github.com/tdefs/tdefs/internal/daemon/control"
)

// NotifyReady tells systemd, if it is listening, that this process is ready.
func NotifyReady() error { return notify(notifySocket(), "READY=1\n") }

// NotifyMounted tells systemd, if it is listening, that the mount answers and
// which process keeps it.
func NotifyMounted(status control.Status) error {
	// Quoted, because a newline in the path would start another assignment.
	return notify(notifySocket(), fmt.Sprintf("READY=1\nMAINPID=%d\nSTATUS=Mounted at %q\n", status.KeeperPID, status.MountPoint))
}

// notifyNewKeeper makes a keeper the main process of the unit, if the mount is one.
func (d *daemon) notifyNewKeeper(pid int) {
	if err := notify(string(d.link.Value(keptNotify)), fmt.Sprintf("MAINPID=%d\n", pid)); err != nil {
		d.log.Warn("systemd does not know the new keeper", "error", err)
	}
}

// UnderSystemd reports whether systemd waits to be told that this process is ready.
func UnderSystemd() bool { return notifySocket() != "" }

func notifySocket() string { return os.Getenv("NOTIFY_SOCKET") }

// notify speaks the protocol of sd_notify(3).
func notify(socket, message string) error {
	if socket == "" {
		return nil
	}
	conn, err := net.Dial("unixgram", socket)
	if err == nil {
		_ = conn.SetWriteDeadline(time.Now().Add(control.AnswerTimeout)) // fails only on a closed socket
		_, err = conn.Write([]byte(message))
		_ = conn.Close()
	}
	if err != nil {
		return fmt.Errorf("cannot notify systemd: %w", err)
	}
	return nil
}

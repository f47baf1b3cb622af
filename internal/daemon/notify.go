package daemon

import (
	"fmt"
	"net"
	"os"
	"time"

	"github.com/tdefs/tdefs/internal/daemon/control"
)

// NotifyReady tells systemd, if it is listening, that this process is ready.
func NotifyReady() error { return notify("READY=1\n") }

// NotifyMounted tells systemd, if it is listening, that the mount answers and
// which process serves it.
func NotifyMounted(status control.Status) error {
	// Quoted, because a newline in the path would start another assignment.
	return notify(fmt.Sprintf("READY=1\nMAINPID=%d\nSTATUS=Mounted at %q\n", status.PID, status.MountPoint))
}

// notify speaks the protocol of sd_notify(3).
func notify(message string) error {
	socket := os.Getenv("NOTIFY_SOCKET")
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

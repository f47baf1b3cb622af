package keylog

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log/syslog"
	"net"
	"os"
	"time"
)

const (
	// socketVariable names another socket than the one that journald and rsyslog listen on.
	socketVariable = "TDEFS_SYSLOG"
	defaultSocket  = "/dev/log"
	syslogTimeout  = time.Second
)

// toSyslog sends a line, if the host has a syslog socket. It does so itself,
// because a write through log/syslog has no deadline.
func toSyslog(line []byte, ok bool) error {
	conn, err := net.Dial("unixgram", cmp.Or(os.Getenv(socketVariable), defaultSocket))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer conn.Close() //nolint:errcheck // a datagram has gone or has not
	if err := conn.SetWriteDeadline(time.Now().Add(syslogTimeout)); err != nil {
		return err
	}
	severity := syslog.LOG_WARNING
	if ok {
		severity = syslog.LOG_NOTICE
	}
	_, err = fmt.Fprintf(conn, "<%d>%s tdefs[%d]: %s", syslog.LOG_AUTHPRIV|severity, time.Now().Format(time.Stamp), os.Getpid(), line)
	return err
}

package audit

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

const logFix = "set logging_collector = on, log_destination = stderr and log_directory = 'log', restart the server, and remove the old logs"

// checkLog checks the server log, which quotes failed statements and the rows
// that broke a constraint, whatever the logging settings are.
func (a *auditor) checkLog(ctx context.Context) {
	collector, ok := a.lookUp(ctx, "log", "logging_collector")
	if !ok {
		return
	}
	destinations, _ := a.lookUp(ctx, "log", "log_destination")
	if strings.Contains(strings.ToLower(destinations), "syslog") {
		a.add(Finding{Warning, "log", "", "the server log goes to syslog, which may store it in the clear", logFix})
	}
	if collector == "on" {
		if dir, ok := a.lookUp(ctx, "log", "log_directory"); ok {
			a.checkPlace(place{"log", "the log directory", a.inCluster(dir), logFix})
		}
	}

	file, isFile := a.standardError()
	switch {
	case collector == "on" && a.pid != 0 && isFile:
		// A collector would have replaced the file with a pipe.
		a.checkPlace(place{"log", "the log that is in use until the next restart", file, "restart the server, and remove the old log"})
	case collector == "on":
	case isFile:
		a.checkPlace(place{"log", "the server log", file, logFix})
	case file == os.DevNull:
		a.add(Finding{Level: OK, Check: "log", Message: "the server's standard error is discarded"})
	default:
		a.add(Finding{Warning, "log", "", "the server log goes to standard error, which whatever starts the server may store in the clear", logFix})
	}
}

// standardError returns where the server's standard error goes, or will go
// once it starts, if that can be known, and whether that is a regular file.
func (c *cluster) standardError() (path string, isFile bool) {
	if c.pid != 0 {
		descriptor := procPath(c.pid, "fd/2")
		path, _ = os.Readlink(descriptor) // unknown if it fails
		info, err := os.Stat(descriptor)
		return path, err == nil && info.Mode().IsRegular()
	}
	// Debian's pg_ctlcluster keeps start.conf beside the configuration, and
	// logs to the target of the link "log" there, or else to a fixed name.
	dir := filepath.Dir(c.configFile)
	if !exists(filepath.Join(dir, "start.conf")) {
		return "", false
	}
	if target, err := os.Readlink(filepath.Join(dir, "log")); err == nil {
		return filepath.Join(dir, "log"), target != os.DevNull
	}
	return fmt.Sprintf("/var/log/postgresql/postgresql-%s-%s.log", c.version, filepath.Base(dir)), true
}

package audit

import (
	"context"
	"os"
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
			a.checkPlace(place{"log", "the log directory", a.Path(dir), logFix})
		}
	}

	file, isFile := a.StandardError()
	switch {
	case collector == "on" && a.PID != 0 && isFile:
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

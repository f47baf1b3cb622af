package audit

import (
	"context"
	"fmt"
	"path/filepath"
	"regexp"
)

const (
	reload  = "reload"
	restart = "restart"
)

// rules lists the values of settings that break the promise that synced data survives.
var rules = []struct {
	name         string
	since        int // the first version that has the setting
	unsafe, safe string
	apply        string // what makes the server take the new value
	because      string
}{
	{"fsync", 10, "off", "on", reload, "a power cut loses commits and can corrupt the cluster"},
	{"full_page_writes", 10, "off", "on", reload, "a crash can tear a page, and recovery could not repair it"},
	{"recovery_init_sync_method", 14, "syncfs", "fsync", reload, "syncfs never reaches a FUSE file system, so recovery would build on unsynced data"},
	{"data_sync_retry", 12, "on", "off", restart, "a failed sync is reported once, so a retry would hide the loss"},
	{"ignore_checksum_failure", 10, "on", "off", reload, "damaged or altered pages are used"},
}

func (a *auditor) checkSettings(ctx context.Context) {
	for _, rule := range rules {
		if !a.AtLeast(rule.since) {
			continue
		}
		value, ok := a.lookUp(ctx, rule.name, rule.name)
		if !ok {
			continue
		}
		f := Finding{Level: OK, Check: rule.name, Message: rule.name + " is " + value}
		if value == rule.unsafe {
			f.Level = Unsafe
			f.Message += ": " + rule.because
			f.Fix = fmt.Sprintf("set %s = %s and %s the server", rule.name, rule.safe, rule.apply)
		}
		a.add(f)
	}
}

// lookUp returns a setting's value, or adds a warning to the given check.
func (a *auditor) lookUp(ctx context.Context, check, name string) (string, bool) {
	value, err := a.Setting(ctx, name)
	if err != nil {
		a.add(Finding{Warning, check, "", fmt.Sprintf("cannot read %s: %v", name, err), "correct the configuration, and audit again"})
	}
	return value, err == nil
}

var checksumVersion = regexp.MustCompile(`(?m)^Data page checksum version: *(\d+)$`)

// checkChecksums asks pg_controldata, because postgres -C data_checksums
// refuses to run beside a server.
func (a *auditor) checkChecksums(ctx context.Context) {
	const check = "data_checksums"
	if a.BinDir == "" {
		return // reported with the settings
	}
	out, err := a.Output(ctx, filepath.Join(a.BinDir, "pg_controldata"), "-D", a.Dir)
	match := checksumVersion.FindStringSubmatch(out)
	switch {
	case err != nil:
		a.add(Finding{Warning, check, "", err.Error(), "run SHOW data_checksums, and see that it is on"})
	case match == nil:
		a.add(Finding{Warning, check, "", "pg_controldata printed no checksum version", "run SHOW data_checksums, and see that it is on"})
	case match[1] == "0":
		a.add(Finding{Unsafe, check, "", "data checksums are off: nothing detects damaged or altered ciphertext",
			fmt.Sprintf("stop the cluster and, as its owner, run %s --enable on the data directory", filepath.Join(a.BinDir, "pg_checksums"))})
	default:
		a.add(Finding{Level: OK, Check: check, Message: "data checksums are on"})
	}
}

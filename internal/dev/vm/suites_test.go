//go:build guest

package vm

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// suites are the packages whose tests depend most on the kernel.
const suites = "fusefs preload internal/dev/restarttest"

// leftOut are the tests that need Go, or that take hours under emulation.
const leftOut = "TheExampleRuns|AHundredThousandFiles"

var outcome = regexp.MustCompile(`(?m)^ *--- (PASS|FAIL|SKIP): .*`)

// TestGuestSuites runs ordinary tests on the guest's kernel, with every
// protection of the daemon in force and with 256 MiB for tests and daemons together.
// $TDEFS_GUEST_SUITES may list other packages, each with an optional =PATTERN
// of tests to run. A test skips if the guest lacks a program that it needs.
func TestGuestSuites(t *testing.T) {
	g := Boot(t, Options{})
	testenv.Run(t, testenv.Source(t, "scripts/build.sh"), g.Share, "tdefs", "libtdefs.so")
	// The guest has no compiler. One of the library's tests leaves the C program that they drive.
	testenv.Run(t, "env", testenv.BuiltVariable+"="+g.Share, "go", "test", "-count=1", "-run", "^TestAnySyncCoversDirectWrites$", testenv.Source(t, "preload"))
	g.Run(`install -D -t /opt/tdefs /host/share/*
		PATH=/opt/tdefs:$PATH
		install -m 600 <(openssl rand -hex 32) /root/key
		tdefs init --key-file /root/key /root/store
		tdefs run --key-file /root/key /root/store /mnt -- tdefs status --quick --json /mnt | jq -e '.daemon.hardening | all'`)

	for suite := range strings.FieldsSeq(cmp.Or(os.Getenv("TDEFS_GUEST_SUITES"), suites)) {
		dir, pattern, _ := strings.Cut(suite, "=")
		binary := filepath.Join(testenv.TempDir(t), "test")
		testenv.Run(t, "go", "test", "-c", "-o", binary, testenv.Source(t, dir))
		g.Put(binary, "/opt/tdefs/test")
		r := g.TryFor(2*time.Hour, fmt.Sprintf(`cd %s/%s
			%s=/opt/tdefs systemd-run --quiet --scope -p MemoryMax=256M /opt/tdefs/test -test.v -test.timeout 0 -test.run '%s' -test.skip '%s'`,
			SourceDir, dir, testenv.BuiltVariable, pattern, leftOut))
		t.Logf("%s:\n%s", dir, strings.Join(outcome.FindAllString(r.Stdout, -1), "\n"))
		if r.Code != 0 || !strings.Contains(r.Stdout, "--- PASS") {
			t.Errorf("%s: exit code %d\n%s", dir, r.Code, r.Stderr)
		}
	}
}

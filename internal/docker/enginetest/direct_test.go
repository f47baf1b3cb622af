package enginetest

import (
	"encoding/json"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

func TestTheDirectPathAndReload(t *testing.T) {
	sandboxed(t, dockerPrograms, func(s sandbox) {
		s.makeKey()
		s.startService()
		db := &database{engine: newDocker(s), container: "db"}
		db.do(s.runExamples("--name", db.container)[1]...)
		daemon := func() (status struct{ PID, Leases int }) {
			var report struct{ Daemon json.RawMessage }
			testenv.Must(t, json.Unmarshal([]byte(testenv.Run(t, "tdefs", "status", "--json", s.root()+"/pgdata")), &report))
			testenv.Must(t, json.Unmarshal(report.Daemon, &status))
			return status
		}
		leased := func() bool {
			db.check()
			db.do(db.psql("checkpoint")...)
			return daemon().Leases > 0
		}
		testenv.Eventually(t, "a lease in the container", leased)

		before := daemon().PID
		db.undisturbed(func() { s.reloadService() })
		if daemon().PID == before {
			t.Error("the same process serves the volume after a reload")
		}
		testenv.Eventually(t, "a lease after the reload", leased)
		db.checkSecrecy()
	})
}

// reloadService runs the unit's ExecReload as systemd would, on the sandbox's mounts.
func (s sandbox) reloadService() {
	unit, err := os.ReadFile(s.path("packaging/tdefs-docker-plugin.service"))
	testenv.Must(s.t, err)
	script := regexp.MustCompile(`ExecReload=/bin/sh -c '([^']*)'`).FindSubmatch(unit)
	if script == nil {
		s.t.Fatal("the unit has no ExecReload")
	}
	testenv.Run(s.t, "sh", "-c", strings.NewReplacer("$$", "$", "\\\n", " ", "/usr/bin/", "", "/volumes/", "/*/").Replace(string(script[1])))
}

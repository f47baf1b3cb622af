package docker

import (
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/internal/proc"
)

func TestWhichClaimsLapse(t *testing.T) {
	identify := func(pid int) engine {
		p, err := proc.ReadStat(pid)
		testenv.Must(t, err)
		return engineAt(pid, p)
	}
	running := identify(os.Getpid())
	sleeper := testenv.Start(t, exec.Command("sleep", "600"))
	ended := identify(sleeper.Pid())
	testenv.Must(t, sleeper.Kill())

	now := time.Now()
	longAgo, later := now.Add(-time.Hour), now.Add(time.Hour)
	for _, c := range []struct {
		what          string
		claim         claim
		pluginStarted time.Time
		lapsed        bool
	}{
		{"a running engine's", claim{Made: longAgo, Engine: running}, longAgo.Add(-time.Second), false},
		{"a crashed engine's", claim{Made: now, Engine: ended}, longAgo, true},
		{"one whose pid was reused", claim{Made: now, Engine: engine{running.PID, "1"}}, longAgo, true},
		{"an old one from before the plugin's start", claim{Made: longAgo, Engine: running}, now, true},
		{"a fresh one from before the plugin's start", claim{Made: later, Engine: running}, later.Add(time.Second), false},
		{"Podman's", claim{Made: longAgo}, now, false},
	} {
		if got := c.claim.lapsed(c.pluginStarted); got != c.lapsed {
			t.Errorf("%s: lapsed is %v", c.what, got)
		}
	}
}

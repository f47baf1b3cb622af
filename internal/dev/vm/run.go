package vm

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// Run runs a bash script as root, with -euo pipefail, and returns its standard
// output. The script must succeed within testenv.Timeout. It may leave
// processes in the background.
func (g *Guest) Run(script string) string {
	g.t.Helper()
	return g.RunFor(testenv.Timeout, script)
}

// RunFor is Run with a time limit of its own.
func (g *Guest) RunFor(limit time.Duration, script string) string {
	g.t.Helper()
	r := g.TryFor(limit, script)
	if r.Code != 0 {
		output := r.Output()
		g.t.Fatalf("exit code %d from:\n%s\nits output ends:\n%s", r.Code, script, output[max(0, len(output)-8<<10):])
	}
	return r.Stdout
}

// Try is Run for a script that may exit with any code.
func (g *Guest) Try(script string) testenv.Result {
	g.t.Helper()
	return g.TryFor(testenv.Timeout, script)
}

// TryFor is Try with a time limit of its own. The script and its output are
// saved in Results, as NNN.sh, NNN.out and NNN.err, while it runs.
func (g *Guest) TryFor(limit time.Duration, script string) testenv.Result {
	g.t.Helper()
	g.commands++
	name := fmt.Sprintf("%03d", g.commands)
	saved := filepath.Join(g.Results, name)
	testenv.Must(g.t, os.WriteFile(saved+".sh", []byte(script), 0o644))
	pid, err := g.agent.start(fmt.Sprintf("cd /; exec >>%[1]s.out 2>>%[1]s.err; %s", ResultsDir+"/"+name, script))
	testenv.Must(g.t, err)
	code, err := g.agent.wait(pid, limit)
	if err != nil {
		g.t.Fatalf("%s.sh: %v", saved, err)
	}
	return testenv.Result{Stdout: g.read(saved + ".out"), Stderr: g.read(saved + ".err"), Code: code}
}

// Await runs a script each second until it succeeds, which it must within testenv.Timeout.
func (g *Guest) Await(script string) {
	g.t.Helper()
	g.Run(fmt.Sprintf("until {\n%s\n}; do sleep 1; done", script))
}

// Put copies a file of the host to a path in the guest, with its mode, and makes its directory.
func (g *Guest) Put(hostPath, guestPath string) {
	g.t.Helper()
	testenv.Run(g.t, "cp", "--preserve=mode", hostPath, filepath.Join(g.Share, "put"))
	g.Run(fmt.Sprintf("mkdir -p '%s'; cp --preserve=mode %s/put '%s'", filepath.Dir(guestPath), ShareDir, guestPath))
	testenv.Must(g.t, os.Remove(filepath.Join(g.Share, "put")))
}

func (g *Guest) read(path string) string {
	g.t.Helper()
	text, err := os.ReadFile(path)
	testenv.Must(g.t, err)
	return string(text)
}

package vm

import (
	"path/filepath"
	"regexp"
	"time"
)

// kernelFault matches the first line of each report by which a kernel says
// that it is broken or stuck.
var kernelFault = regexp.MustCompile(`(?m)^.*(BUG: |kernel BUG at|Oops: |WARNING: CPU|general protection fault|Kernel panic|blocked for more than).*$`)

func (g *Guest) console() string { return filepath.Join(g.Results, "console.log") }

func (g *Guest) checkConsole() {
	for _, line := range kernelFault.FindAllString(g.read(g.console()), 10) {
		g.t.Errorf("the console shows a kernel fault: %s", line)
	}
}

// saveJournal does its best: the guest may be stuck.
func (g *Guest) saveJournal() {
	pid, err := g.agent.start("journalctl --no-pager --output short-monotonic >" + ResultsDir + "/journal.log")
	if err == nil {
		_, err = g.agent.wait(pid, time.Minute)
	}
	if err != nil {
		g.t.Logf("cannot save the journal: %v", err)
	}
}

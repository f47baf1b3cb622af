package torture

import (
	"fmt"
	"os/exec"
	"path/filepath"
)

// sqlite is a database in WAL mode. It has no server: each client is a process
// that writes the files itself and maps the shared index.
type sqlite struct{ rig *rig }

func (s *sqlite) create() error {
	return run(withInput(s.client(), "PRAGMA journal_mode = WAL;\n"+sqlSchema()))
}

func (s *sqlite) start() error { return nil }
func (s *sqlite) halt() error  { return nil }
func (s *sqlite) close() error { return nil }

func (s *sqlite) client() *exec.Cmd {
	return s.rig.command("sqlite3", "-batch", "-bail", "-init", "/dev/null", "-separator", "\t",
		"-cmd", fmt.Sprintf(".timeout %d", timeout.Milliseconds()),
		"-cmd", "PRAGMA synchronous = FULL",
		filepath.Join(s.rig.mount, "torture.db"))
}

// sqlitePause follows each request. SQLite's lock is not fair: without a gap between
// transactions, one client would keep the others out.
const sqlitePause = "\n.shell sleep 0.002"

func (s *sqlite) commit(id int64) string {
	return "BEGIN IMMEDIATE; " + sqlCommit(id) + " COMMIT;" + sqlAcknowledge + sqlitePause
}

func (s *sqlite) chores(int64) []string {
	requests := acknowledged(
		"CREATE TABLE IF NOT EXISTS scratch (b blob); INSERT INTO scratch VALUES (randomblob(300000))",
		".once /dev/null\nPRAGMA wal_checkpoint(TRUNCATE);\nDROP TABLE scratch",
		"VACUUM",
	)
	for i := range requests {
		requests[i] += sqlitePause
	}
	return requests
}

func (s *sqlite) contents() (string, error) {
	return output(withInput(s.client(), sqlContents))
}

func (s *sqlite) check(*Result) error {
	verdict, err := output(withInput(s.client(), "PRAGMA integrity_check;"))
	if err == nil && verdict != "ok" {
		err = fmt.Errorf("integrity_check: %s", verdict)
	}
	return err
}

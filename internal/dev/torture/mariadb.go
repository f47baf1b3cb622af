package torture

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// mariadb is a server whose InnoDB tables are opened with O_DIRECT.
type mariadb struct {
	rig    *rig
	server *process
}

func (m *mariadb) dir() string    { return filepath.Join(m.rig.mount, "mariadb") }
func (m *mariadb) socket() string { return m.rig.path("mariadb.sock") }

func (m *mariadb) create() error {
	for _, dir := range []string{m.dir(), m.rig.path("tmp")} {
		if err := os.Mkdir(dir, 0o700); err != nil {
			return err
		}
	}
	if err := m.start(); err != nil {
		return err
	}
	if err := run(withInput(m.cli(), "CREATE DATABASE torture; USE torture;"+sqlSchema())); err != nil {
		return err
	}
	return m.server.stop()
}

func (m *mariadb) start() (err error) {
	// With no accounts the server needs no system tables, and only root can reach its socket.
	m.server, err = spawn(m.rig.command("mariadbd", "--no-defaults", "--user=root", "--skip-grant-tables", "--skip-networking",
		"--datadir="+m.dir(), "--socket="+m.socket(), "--pid-file="+m.rig.path("mariadb.pid"), "--tmpdir="+m.rig.path("tmp"),
		"--innodb-flush-method=O_DIRECT", "--innodb-flush-log-at-trx-commit=1",
		"--innodb-buffer-pool-size=16M", "--innodb-log-file-size=8M", "--innodb-temp-data-file-path=ibtmp1:12M:autoextend",
		// Keeps the page cleaner writing all the time, so that crashes catch it at work.
		"--innodb-max-dirty-pages-pct=1"), m.rig.path("mariadb.log"))
	if err != nil {
		return err
	}
	return m.server.await(func() bool {
		return listening(m.socket()) && run(withInput(m.cli(), "SELECT 1")) == nil
	})
}

func (m *mariadb) halt() error  { return m.server.kill() }
func (m *mariadb) close() error { return m.halt() }

func (m *mariadb) cli(args ...string) *exec.Cmd {
	return exec.Command("mariadb", append([]string{"--no-defaults", "--socket=" + m.socket(),
		"--batch", "--skip-column-names", "--unbuffered", "--skip-reconnect"}, args...)...)
}

func (m *mariadb) client() *exec.Cmd { return m.cli("torture") }

func (m *mariadb) commit(id int64) string {
	return "BEGIN; " + sqlCommit(id) + " COMMIT;" + sqlAcknowledge
}

func (m *mariadb) chores(id int64) []string {
	table := fmt.Sprintf("scratch_%d", id)
	return acknowledged(
		"CREATE TABLE "+table+" (id int PRIMARY KEY, filler varchar(1000))",
		"INSERT INTO "+table+" SELECT seq, repeat('x', 500) FROM seq_1_to_1000",
		// Writes the dirty pages out, as a checkpoint does.
		"FLUSH TABLES "+table+" FOR EXPORT; UNLOCK TABLES",
		"DROP TABLE "+table,
	)
}

func (m *mariadb) contents() (string, error) {
	return output(withInput(m.client(), sqlContents))
}

func (m *mariadb) check(*Result) error {
	report, err := output(withInput(m.client(), "CHECK TABLE commits, counters EXTENDED"))
	if err != nil {
		return err
	}
	if strings.Count(report, "status\tOK") != 2 {
		return fmt.Errorf("CHECK TABLE: %s", report)
	}
	if err := m.server.stop(); err != nil {
		return err
	}
	// Not ibdata1: innochecksum takes the stale pages of its doublewrite buffer for damage.
	for _, file := range []string{"torture/commits.ibd", "torture/counters.ibd"} {
		if err := run(exec.Command("innochecksum", filepath.Join(m.dir(), file))); err != nil {
			return fmt.Errorf("%s: %w", file, err)
		}
	}
	return nil
}

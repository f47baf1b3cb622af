package torture

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"

	"github.com/tdefs/tdefs/internal/dev/pgcluster"
)

const pageSize = 8192

// postgres is a cluster with data checksums on.
type postgres struct {
	*pgcluster.Cluster
	rig      *rig
	logStart int             // where the running server's log begins
	short    map[string]bool // files already counted as ending in part of a page
}

func newPostgres(major int, s Scenario, r *rig) (*postgres, error) {
	install, err := pgcluster.Find(major)
	if err != nil {
		return nil, err
	}
	cluster, err := pgcluster.New(install, filepath.Join(r.mount, "pg"))
	if err != nil {
		return nil, err
	}
	cluster.ServerEnv = r.preloadEnv()
	cluster.Settings = []string{
		// So small that pages are evicted, and segments made and recycled, in every round.
		"shared_buffers=2MB", "min_wal_size=2MB", "max_wal_size=8MB",
		"max_connections=10", "restart_after_crash=off", "jit=off",
	}
	if s.Control {
		cluster.Settings = append(cluster.Settings, "fsync=off")
	}
	return &postgres{Cluster: cluster, rig: r, short: make(map[string]bool)}, nil
}

// create makes the cluster beside the rig and copies it in, which is quicker.
func (p *postgres) create() error {
	final, draft := p.Data, p.rig.path("draft")
	p.Data = draft
	if err := p.Init("--no-sync", "--wal-segsize=1"); err != nil {
		return err
	}
	if err := p.Start("fsync=off"); err != nil {
		return err
	}
	// The templates never change, yet every recovery and check would visit their 600 files.
	_, err := p.SQL(sqlSchema() + `CREATE EXTENSION amcheck;
		ALTER DATABASE template0 IS_TEMPLATE false; DROP DATABASE template0;
		ALTER DATABASE template1 IS_TEMPLATE false; DROP DATABASE template1;`)
	if err := errors.Join(err, p.Stop()); err != nil {
		return err
	}
	p.Data = final
	return errors.Join(run(exec.Command("cp", "-a", "--sparse=never", draft, final)), os.RemoveAll(draft))
}

func (p *postgres) start() error {
	p.logStart = len(p.Log())
	if err := p.Start(); err != nil {
		return errors.New(lastLines(err.Error(), 10)) // the rest is of earlier starts
	}
	return nil
}

// halt is an immediate shutdown. It writes no data, as with SIGKILL, but it
// frees the server's shared memory.
func (p *postgres) halt() error {
	if p.Running() {
		_ = syscall.Kill(p.Pid(), syscall.SIGQUIT) // it may have just ended
	}
	return errors.Join(until(context.Background(), func() bool { return !p.Running() }), p.Kill())
}

// close moves the server's log to where the rig keeps its evidence.
func (p *postgres) close() error {
	return errors.Join(p.halt(), os.WriteFile(p.rig.path("postgres.log"), []byte(p.Log()), 0o644), p.Close())
}

func (p *postgres) client() *exec.Cmd {
	return p.Command("psql", "-XqAt", "-F", "\t", "-v", "ON_ERROR_STOP=1")
}

func (p *postgres) commit(id int64) string {
	return "BEGIN; " + sqlCommit(id) + " COMMIT;" + sqlAcknowledge
}

func (p *postgres) chores(int64) []string {
	return acknowledged(
		"SET client_min_messages = error; DROP TABLE IF EXISTS scratch; CREATE TABLE scratch (id int PRIMARY KEY, filler text)",
		"INSERT INTO scratch SELECT i, repeat('x', 400) FROM generate_series(1, 1000) i",
		"CHECKPOINT",
		// Empties the last pages, so that vacuum truncates the file before it grows again.
		"DELETE FROM scratch WHERE id > 300",
		"VACUUM scratch, counters",
		"INSERT INTO scratch SELECT i, repeat('y', 400) FROM generate_series(301, 600) i",
	)
}

func (p *postgres) contents() (string, error) {
	return output(withInput(p.client(), sqlContents))
}

var (
	noSpace = regexp.MustCompile(`No space left on device|Check free disk space`)
	ioError = regexp.MustCompile(`.*Input/output error.*`)
)

// sawFullDisk checks that a full disk reached the server as that and nothing worse.
func (p *postgres) sawFullDisk() error {
	log := p.Log()[p.logStart:]
	if line := ioError.FindString(log); line != "" {
		return fmt.Errorf("the full disk reached PostgreSQL as an I/O error: %s", line)
	}
	if !noSpace.MatchString(log) {
		return fmt.Errorf("PostgreSQL did not report the full disk:\n%s", lastLines(log, 8))
	}
	return nil
}

func (p *postgres) check(result *Result) error {
	if err := p.Amcheck(); err != nil {
		return err
	}
	if err := p.Stop(); err != nil {
		return err
	}
	if err := p.Checksums(); err == nil {
		return nil
	}
	return p.checksumWholePages(result)
}

var relationFile = regexp.MustCompile(`/(base/\d+|global)/\d+(_fsm|_vm)?$`)

// checksumWholePages deals with files that end in part of a page, as a torn
// extension leaves them. PostgreSQL ignores that part and later overwrites it,
// but pg_checksums gives up there. So such files are counted, and the parts are
// set aside while pg_checksums runs and then put back.
func (p *postgres) checksumWholePages(result *Result) error {
	whole := make(map[string][]byte)
	err := filepath.WalkDir(p.Data, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !relationFile.MatchString(path) {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		// A tear falls on the disk's own 4 KiB boundaries, which tdefs's
		// trailer turns into 16 bytes less. Any other length is not excused.
		part := info.Size() % pageSize
		if part != 4096 && part != 4096-16 && part != pageSize-16 {
			return nil
		}
		if !p.short[path] {
			p.short[path] = true
			result.ShortPages++
		}
		if whole[path], err = os.ReadFile(path); err != nil {
			return err
		}
		return os.Truncate(path, info.Size()-part)
	})
	if err != nil {
		return err
	}
	err = p.Checksums()
	for path, data := range whole {
		err = errors.Join(err, restoreTail(path, data))
	}
	return err
}

func restoreTail(path string, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	start := len(data) / pageSize * pageSize
	_, err = file.WriteAt(data[start:], int64(start))
	return errors.Join(err, file.Sync(), file.Close())
}

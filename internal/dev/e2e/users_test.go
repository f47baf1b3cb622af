package e2e

import (
	"bytes"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/child"
	"github.com/tdefs/tdefs/internal/dev/pgcluster"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// churn makes, appends to and reads private files until the file $1 appears.
const churn = `set -e; umask 077; i=0
while [ ! -e "$1" ]; do
	i=$((i + 1))
	echo $i >file$i; echo more >>file$i; read -r line <file$i; [ "$line" = $i ]
	[ $((i % 20)) != 0 ] || { mkdir dir$i; chmod 400 file$i; sleep 0.02; }
done`

// A daemon that changed the whole process's user to create a file would give
// other requests EPERM, or their files the wrong owner.
func TestOtherUsersDoNotDisturbTheDatabase(t *testing.T) {
	t.Parallel()
	v := postgresVolume(t)
	must(t, os.Chmod(v.Dir, 0o755))
	pg := startCluster(t, 15, v.Path("pg"))
	postgres, _, err := pgcluster.Owner()
	must(t, err)
	owners := map[string]uint32{"pg": uint32(postgres)}

	stop := filepath.Join(testenv.TempDir(t), "stop")
	others := map[*child.Process]*bytes.Buffer{}
	for name, id := range map[string]uint32{"root": 0, "ann": 61001, "bob": 61002} {
		owners[name] = id
		must(t, os.Mkdir(v.Path(name), 0o700))
		must(t, os.Chown(v.Path(name), int(id), int(id)))
		cmd := exec.Command("sh", "-c", `cd "$2" || exit; `+churn, "churn", stop, v.Path(name))
		cmd.Dir, cmd.Stderr = "/", new(bytes.Buffer)
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: id, Gid: id}}
		others[testenv.Start(t, cmd)] = cmd.Stderr.(*bytes.Buffer)
		testenv.Eventually(t, name+"'s first file", func() bool {
			_, err := os.Stat(v.Path(name + "/file1"))
			return err == nil
		})
	}

	script := filepath.Join(pg.Socket, "ddl.sql")
	writeOwned(t, script, []byte(`
		DROP TABLE IF EXISTS t:client_id;
		CREATE TABLE t:client_id AS SELECT i, md5(i::text) FROM generate_series(1, 2000) i;
		CREATE INDEX ON t:client_id (md5);
		SET work_mem = '64kB'; SELECT count(*) FROM (SELECT * FROM t:client_id ORDER BY reverse(md5)) s;`))
	tool(t, pg, "pgbench", "--no-vacuum", "--client=4", "--transactions=20", "--connect", "--file", script)
	sql(t, pg, "CHECKPOINT")

	must(t, os.WriteFile(stop, nil, 0o644))
	for process, stderr := range others {
		if err := process.Wait(testenv.Timeout); err != nil {
			t.Fatalf("another user's work failed: %v\n%s", err, stderr)
		}
	}
	verifyAndStop(t, pg)
	expectQuietLog(t, pg)
	for name, owner := range owners {
		must(t, filepath.WalkDir(v.Backing(name), func(path string, _ fs.DirEntry, err error) error {
			if err == nil && lstat(t, path).Uid != owner {
				t.Errorf("%s belongs to %d, not %d", path, lstat(t, path).Uid, owner)
			}
			return err
		}))
	}
}

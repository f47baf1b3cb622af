package e2e

import (
	"encoding/json"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/pgcluster"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// pgBackRest runs with the configuration and the commands of docs/backup.md.
func TestPgBackRestAcrossARekey(t *testing.T) {
	t.Parallel()
	program, v, dir := testenv.NeedProgram(t, "pgbackrest"), postgresVolume(t), testenv.TempDir(t)+"/backup"
	must(t, pgcluster.Mkdir(dir))
	pg := cluster(t, 15, v.Path("data"))
	must(t, pg.Init("--no-sync", "--wal-segsize=1"))

	guide := string(readFile(t, testenv.Source(t, "docs/backup.md")))
	config := strings.NewReplacer("/srv/pg", v.Dir, "/backup", dir,
		// Compression would hide plaintext from the search for it.
		"[global]\n", "[global]\ncompress-type=none\nstart-fast=y\nlog-level-file=off\nlock-path="+dir+"\nspool-path="+dir+"\n",
	).Replace(regexp.MustCompile("(?s)\\[global\\][^`]*").FindString(guide)) + "pg1-socket-path=" + pg.Socket + "\n"
	writeOwned(t, v.Path("pgbackrest.conf"), []byte(config))
	common := []string{"--config=" + v.Path("pgbackrest.conf"), "--stanza=main"}
	run := func(args ...string) string { return tool(t, pg, program, append(common, args...)...) }

	must(t, pg.Start("autovacuum=off", "archive_mode=on", "archive_command="+program+" "+strings.Join(common, " ")+" archive-push %p"))
	run("stanza-create")
	sql(t, pg, "UPDATE pg_database SET datistemplate = false; DROP DATABASE template0; DROP DATABASE template1")
	digest := storeSecrets(t, pg)
	run("--type=full", "backup")
	testenv.Tdefs(t, "rekey", "--key-file", v.KeyFile, v.Store)
	sql(t, pg, "CREATE TABLE notes AS SELECT 'after the re-key' AS note")
	run("--type=incr", "backup")

	var stanzas [1]struct {
		Backup [2]struct{ Info struct{ Size, Delta int64 } }
	}
	must(t, json.Unmarshal([]byte(run("--output=json", "info")), &stanzas))
	copied := stanzas[0].Backup[1].Info
	t.Logf("the incremental backup copied %d of %d bytes", copied.Delta, copied.Size)
	if copied.Delta == 0 || copied.Delta > copied.Size/2 {
		t.Error("it should copy the new table, and little else")
	}

	must(t, pg.Kill())
	must(t, os.RemoveAll(pg.Data))
	run("restore")
	must(t, pg.Start())
	await(t, pg, "SELECT pg_is_in_recovery()", "f")
	expect(t, pg, secretsDigest, digest)
	expect(t, pg, "TABLE notes", "after the re-key")
	expectNoPlaintext(t, dir, v.Store)
}

package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

func TestRekeyUnderPgbench(t *testing.T) {
	t.Parallel()
	v := postgresVolume(t)
	// Frequent checkpoints recycle WAL segments, by renaming, under the rekey.
	pg := startCluster(t, 18, v.Path("pg"), "max_wal_size=8MB", "min_wal_size=4MB")
	digest := storeSecrets(t, pg)
	initPgbench(t, pg)
	oldKeyring := readFile(t, v.Store+"/keyring.json")

	load := startLoad(t, pg)
	testenv.Tdefs(t, "rekey", "--key-file", v.KeyFile, v.Store)
	load.awaitProgress(t)
	load.stop(t)
	transactions := sql(t, pg, "SELECT count(*) FROM pgbench_history")
	expectQuietLog(t, pg)

	// With the old generation destroyed and every cache dropped, all that is
	// read comes from the new files, and recovery from the new WAL.
	testenv.Tdefs(t, "key", "prune", "--yes", "--key-file", v.KeyFile, v.Store)
	must(t, pg.Kill())
	v.Unmount()
	v.Mount()
	must(t, pg.Start())
	expect(t, pg, secretsDigest, digest)
	expect(t, pg, "SELECT count(*) FROM pgbench_history", transactions)
	expectBalanced(t, pg)
	verifyAndStop(t, pg)
	v.Unmount()
	expectNoPlaintext(t, v.Store)

	must(t, os.WriteFile(v.Store+"/keyring.json", oldKeyring, 0o600))
	v.Mount("--read-only")
	must(t, filepath.WalkDir(v.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if data, _ := os.ReadFile(path); len(data) > 0 {
				t.Errorf("the old keyring still opens %s", path)
			}
		}
		return err
	}))
}

package backup

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/internal/postgres"
	"github.com/tdefs/tdefs/internal/store"
)

// The live keyring opens a backup too, but the restored store gets the backup's.
func TestRestoreWithALaterKeyring(t *testing.T) {
	const label = "START WAL LOCATION: 0/2000028\n"
	v, dir := testenv.MountedVolume(t), testenv.TempDir(t)
	control, backup := v.Path(postgres.ControlFile), filepath.Join(dir, "backup")
	testenv.Must(t, errors.Join(os.MkdirAll(filepath.Dir(control), 0o700), os.WriteFile(control, []byte("control"), 0o600)))
	v.Unmount()
	testenv.Must(t, errors.Join(os.Mkdir(backup, 0o700), os.WriteFile(filepath.Join(backup, postgres.LabelFile), []byte(label), 0o600)))
	testenv.Run(t, "cp", "-a", v.Store, filepath.Join(backup, "store"))
	restore := func(to string) testenv.Result {
		return testenv.TryTdefs(t, "backup", "restore", "--unverified", "--key-file", v.KeyFile,
			"--keyring", filepath.Join(v.Store, store.KeyringName), backup, to)
	}

	testenv.Tdefs(t, "rekey", "--key-file", v.KeyFile, v.Store)
	if r := restore(dir + "/restored"); r.Code != 0 {
		t.Fatal(r.Output())
	}
	restored := testenv.OpenVolume(t, dir+"/restored", v.KeyFile)
	restored.Mount()
	if got, err := os.ReadFile(restored.Path(postgres.LabelFile)); string(got) != label {
		t.Errorf("the label reads %q, %v", got, err)
	}

	testenv.Tdefs(t, "key", "prune", "--key-file", v.KeyFile, v.Store)
	r := restore(dir + "/refused")
	if left, _ := os.ReadDir(dir + "/refused"); r.Code != 1 || len(left) > 0 {
		t.Errorf("with a keyring that lacks the backup's generation: exit code %d, and %d names left\n%s", r.Code, len(left), r.Output())
	}
}

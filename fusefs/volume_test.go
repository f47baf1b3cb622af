package fusefs_test

import (
	"os"
	"strings"
	"testing"

	"github.com/tdefs/tdefs/blockcipher"
	"github.com/tdefs/tdefs/fusefs"
	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/keys"
	"golang.org/x/sys/unix"
)

// keepUmask undoes what a mount does to this process.
func keepUmask(t *testing.T) {
	t.Helper()
	mask := unix.Umask(0o22)
	t.Cleanup(func() { unix.Umask(mask) })
}

// It is run from here so that it is skipped where there is no FUSE. It exits on any error.
func TestTheExampleRuns(t *testing.T) {
	testenv.NeedFUSE(t)
	keepUmask(t)
	Example()
}

func TestAProgramAndTheCommandShareAVolume(t *testing.T) {
	testenv.NeedFUSE(t)
	keepUmask(t)
	dir := testenv.TempDir(t)
	must(t, os.WriteFile(dir+"/key", []byte(strings.Repeat("5a", 32)), 0o600))
	v := testenv.OpenVolume(t, dir+"/store", dir+"/key")
	newKeyring := func(path string) *keys.Unlocked {
		keyring, err := keys.New(t.Context(), path, blockcipher.AES256XTS, keys.FileKey([32]byte([]byte(strings.Repeat("\x5a", 32)))))
		must(t, err)
		return keyring
	}
	keyring := newKeyring(v.Store + "/keyring.json")
	must(t, fusefs.CreateVolume(v.Store, keyring))
	if _, err := fusefs.MountVolume(v.Store, v.Dir, newKeyring(dir+"/other"), fusefs.VolumeOptions{}); err == nil || !strings.Contains(err.Error(), "belongs to volume") {
		t.Fatalf("another volume's keyring gave %v", err)
	}
	// The generation that the keyring was unlocked with is gone by the time of the mount.
	testenv.Tdefs(t, "key", "rotate", "--key-file", v.KeyFile, v.Store)
	testenv.Tdefs(t, "key", "prune", "--key-file", v.KeyFile, v.Store)

	volume, err := fusefs.MountVolume(v.Store, v.Dir, keyring, fusefs.VolumeOptions{})
	must(t, err)
	testenv.Run(t, "sh", "-c", `echo written >"$0"`, v.Path("f"))
	if r := testenv.TryTdefs(t, "rekey", "--key-file", v.KeyFile, v.Store); r.Code != 4 {
		t.Errorf("a re-key beside the mount exited with %d: %s", r.Code, r.Output())
	}
	must(t, volume.Unmount())
	v.Mount()
	wantContent(t, v.Path("f"), []byte("written\n"))
}

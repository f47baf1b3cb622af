package fusefs_test

import (
	"context"
	"log"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/tdefs/tdefs/blockcipher"
	"github.com/tdefs/tdefs/fusefs"
	"github.com/tdefs/tdefs/keys"
)

// This makes a volume, mounts it, and has another process use it.
func Example() {
	dir, err := os.MkdirTemp("", "volume")
	check(err)
	defer os.RemoveAll(dir) //nolint:errcheck // scratch
	store, mountpoint := filepath.Join(dir, "store"), filepath.Join(dir, "mnt")
	check(os.Mkdir(mountpoint, 0o700))

	// For a volume that exists, use keys.Load and Unlock instead.
	secret, _ := keys.NewRecoveryKey()
	keyring, err := keys.New(context.Background(), filepath.Join(store, "keyring.json"), blockcipher.AES256XTS, secret)
	check(err)
	check(fusefs.CreateVolume(store, keyring))

	volume, err := fusefs.MountVolume(store, mountpoint, keyring, fusefs.VolumeOptions{})
	check(err)
	// A process must not use a mount that it serves itself.
	used := exec.Command("sh", "-c", `echo secret >"$0/note"`, mountpoint).Run()
	check(volume.Unmount())
	check(used)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

package rekey_test

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

func TestRotateAndPrune(t *testing.T) {
	v := testenv.MountedVolume(t)
	first := keyring(t, v).Current()
	files{"emptied": []byte("x")}.write(t, v)
	must(t, os.Truncate(v.Path("emptied"), 0))
	fd, err := unix.Open(v.Dir, unix.O_TMPFILE|unix.O_RDWR|unix.O_CLOEXEC, 0o600)
	must(t, err)
	unnamed := os.NewFile(uintptr(fd), "unnamed")
	t.Cleanup(func() { _ = unnamed.Close() })
	_, err = unnamed.WriteString("named later")
	must(t, err)

	run(t, v, 0, "key rotate")
	fresh := files{"fresh": []byte("new")}
	fresh.write(t, v)
	fresh.checkCurrent(t, v)
	wantText(t, run(t, v, 0, "key prune"), "backup", "Kept generation "+first.String()+", used by 2 files")

	must(t, unix.Linkat(unix.AT_FDCWD, fmt.Sprint("/proc/self/fd/", fd), unix.AT_FDCWD, v.Path("named"), unix.AT_SYMLINK_FOLLOW))
	must(t, unnamed.Close())
	must(t, os.WriteFile(v.Backing("stray"), []byte("plaintext"), 0o644))
	wantText(t, run(t, v, 5, "rekey"), "stray")
	wantText(t, run(t, v, 5, "key prune"), "stray", "nothing was pruned")
	if n := len(keyring(t, v).Generations()); n != 3 {
		t.Errorf("%d generations, want 3", n)
	}

	must(t, os.Remove(v.Path("stray")))
	run(t, v, 0, "key prune")
	if n := len(keyring(t, v).Generations()); n != 1 {
		t.Errorf("%d generations, want 1", n)
	}
	want := files{"emptied": []byte("again"), "fresh": []byte("new")}
	want.write(t, v)
	want["named"] = []byte("named later")
	remount(v)
	want.check(t, v)
}

func TestARevokedSecretAndAnOldKeyringOpenNothing(t *testing.T) {
	v := testenv.MountedVolume(t)
	want := files{"a": pattern(1, 100), "d/b": pattern(2, 100_000)}
	want.write(t, v)
	stolen, revoked := testenv.TempDir(t)+"/keyring", v.KeyFile
	testenv.Tdefs(t, "key", "backup", v.Store, stolen)
	replacement := testenv.NewKeyFile(t)
	run(t, v, 0, "key change --new-key-file "+replacement)
	v.KeyFile = replacement
	run(t, v, 0, "rekey")
	v.Unmount()

	v.KeyFile = revoked
	run(t, v, 3, "key rotate")
	v.Mount("--read-only", "--keyring", stolen)
	for name := range want {
		if got, err := os.ReadFile(v.Path(name)); !errors.Is(err, unix.EIO) {
			t.Errorf("the revoked secret read %d bytes of %s, %v", len(got), name, err)
		}
	}
}

func TestACopyOfTheKeyringGetsNoGeneration(t *testing.T) {
	v := testenv.MountedVolume(t)
	copied, outside := testenv.TempDir(t)+"/copy", testenv.TempDir(t)+"/keyring"
	testenv.Tdefs(t, "key", "backup", v.Store, copied)
	wantText(t, run(t, v, 2, "rekey --keyring "+copied), "keyring of its own")

	v.Unmount()
	testenv.Tdefs(t, "key", "backup", v.Store, outside)
	must(t, os.Remove(v.Store+"/keyring.json"))
	v.Mount("--keyring", outside)
	wantText(t, run(t, v, 1, "rekey --keyring "+copied), "another keyring")
	want := files{"f": []byte("still readable")}
	want.write(t, v)
	run(t, v, 0, "rekey --keyring "+outside)
	v.Unmount()
	v.Mount("--keyring", outside)
	want.check(t, v)
}

func TestAReadOnlyMountIsNotRekeyed(t *testing.T) {
	v := testenv.NewVolume(t)
	v.Mount("--read-only")
	wantText(t, run(t, v, 4, "rekey"), "read-only")
	if n := len(keyring(t, v).Generations()); n != 1 {
		t.Errorf("%d generations, want 1", n)
	}
}

package keys

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/loopfs"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// steps are the points at which an update can be stopped. The last is after it.
var steps = []string{"create", "own", "write", "sync", "read back", "rename", "sync directory", "done"}

// atStep runs the update that the crash tests stop, and calls stop before one
// of its steps. The update changes the only slot from alice to bob, so a
// keyring that is neither the old nor the new would lose the volume.
func atStep(t *testing.T, u *Unlocked, at string, stop func() error) error {
	saved := testHookStep
	defer func() { testHookStep = saved }()
	testHookStep = func(step string) error {
		if step == at {
			return stop()
		}
		return nil
	}
	err := u.ChangeSlot(t.Context(), "default", bob)
	if err == nil {
		testenv.Must(t, testHookStep("done"))
	}
	return err
}

// survivor checks that exactly one secret opens all the keys and that the next
// update works. It reports whether that secret is the new one.
func survivor(t *testing.T, path string, keys *Set) (changed bool) {
	t.Helper()
	u, err := unlockFile(t, path, alice)
	if changed = errors.Is(err, ErrWrongSecret); changed {
		u, err = unlockFile(t, path, bob)
	}
	testenv.Must(t, err)
	if !sameKeys(u.Set(), keys) {
		t.Error("the keys changed")
	}
	rotate(t, u)
	noTemporaryFile(t, path)
	return changed
}

func noTemporaryFile(t *testing.T, path string) {
	t.Helper()
	if _, err := os.Lstat(path + tempSuffix); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a temporary file is left: %v", err)
	}
}

func renamedBy(step string) bool { return slices.Index(steps, step) > slices.Index(steps, "rename") }

func TestStepsOfAnUpdate(t *testing.T) {
	u := newKeyring(t, t.TempDir(), alice)
	saved := testHookStep
	defer func() { testHookStep = saved }()
	var got []string
	testHookStep = func(step string) error { got = append(got, step); return nil }
	testenv.Must(t, u.Update(t.Context(), addGeneration, func(*Set) error { return testHookStep("done") }))
	if !slices.Equal(got, steps) {
		t.Errorf("the steps are %q, and the crash tests know %q", got, steps)
	}
}

// These tell the test binary to be the process that is killed.
const stepVariable, pathVariable = "TDEFS_TEST_KILL_AT", "TDEFS_TEST_KEYRING"

func TestKillAtEveryStep(t *testing.T) {
	if step := os.Getenv(stepVariable); step != "" {
		t.Fatal(atStep(t, mustUnlock(t, os.Getenv(pathVariable), alice), step, func() error {
			return syscall.Kill(os.Getpid(), syscall.SIGKILL)
		}))
	}
	for _, step := range steps {
		t.Run(step, func(t *testing.T) {
			u := newKeyring(t, t.TempDir(), alice)
			cmd := exec.Command(must(os.Executable()), "-test.run=^TestKillAtEveryStep$")
			cmd.Env = append(os.Environ(), stepVariable+"="+step, pathVariable+"="+u.path)
			if r := testenv.TryCommand(t, cmd); r.Code != -1 {
				t.Fatalf("the update was not killed: %s", r.Output())
			}
			if changed := survivor(t, u.path, u.Set()); changed != renamedBy(step) {
				t.Errorf("changed: %v", changed)
			}
		})
	}
}

func TestErrorAtEveryStep(t *testing.T) {
	for _, step := range steps[:len(steps)-1] {
		t.Run(step, func(t *testing.T) {
			u := newKeyring(t, t.TempDir(), alice)
			text := "unchanged"
			if renamedBy(step) {
				text = "durable"
			}
			wantError(t, atStep(t, u, step, func() error { return syscall.EIO }), syscall.EIO, text)
			noTemporaryFile(t, u.path)
			if changed := survivor(t, u.path, u.Set()); changed != renamedBy(step) {
				t.Errorf("changed: %v", changed)
			}
		})
	}
}

func TestBadReadBackKeepsTheOldKeyring(t *testing.T) {
	u := newKeyring(t, t.TempDir(), alice)
	err := atStep(t, u, "read back", func() error { return os.Truncate(u.path+tempSuffix, 100) })
	wantError(t, err, nil, "does not read back")
	if survivor(t, u.path, u.Set()) {
		t.Error("the secret changed")
	}
}

func TestPowerCutAtEveryStep(t *testing.T) {
	// XFS shows a missing sync, which ext4 hides by flushing a file on rename.
	for kind, size := range map[loopfs.Type]int64{loopfs.Ext4: 32 << 20, loopfs.XFS: 320 << 20} {
		t.Run(string(kind), func(t *testing.T) {
			disk := testenv.LoopFS(t, kind, size)
			for _, step := range steps {
				// With the journal forced out first, names reach the disk ahead of data.
				for _, journal := range []bool{false, true} {
					dir := filepath.Join(disk.Dir, fmt.Sprint(step, journal))
					testenv.Must(t, errors.Join(os.Mkdir(dir, 0o700), syncDirectoryOf(dir)))
					u := newKeyring(t, dir, alice)
					keys := u.Set()
					err := atStep(t, u, step, func() error {
						if journal {
							testenv.Must(t, syncDirectoryOf(u.path))
						}
						testenv.Must(t, disk.PowerCut())
						if step == "done" {
							return nil
						}
						return syscall.EIO // a real cut stops the process too
					})
					testenv.Must(t, disk.Remount())
					if changed := survivor(t, u.path, keys); err == nil && !changed || changed && !renamedBy(step) {
						t.Errorf("cut before %q: the update gave %v, and changed is %v", step, err, changed)
					}
				}
			}
		})
	}
}

func TestKeyringThatWasReadOutlivesAPowerCut(t *testing.T) {
	disk := testenv.LoopFS(t, loopfs.Ext4, 32<<20)
	u := newKeyring(t, disk.Dir, alice)
	wantError(t, atStep(t, u, "sync directory", func() error { return syscall.EINTR }), nil, "durable")
	mustUnlock(t, u.path, bob)
	testenv.Must(t, disk.PowerCut())
	testenv.Must(t, disk.Remount())
	mustUnlock(t, u.path, bob)
}

// A key change on a full disk must not leave a file that blocks later changes.
func TestUpdateOnAFullDisk(t *testing.T) {
	disk := testenv.LoopFS(t, loopfs.Ext4, 16<<20, "-m", "0")
	u := newKeyring(t, disk.Dir, alice)
	before := bytes.Clone(u.data)
	filler := must(os.Create(filepath.Join(disk.Dir, "filler")))
	// Ever smaller pieces, since ext4 refuses a large one while blocks remain.
	for _, size := range []int{1 << 20, 4096, 1024, 1024} {
		var err error
		for err == nil {
			_, err = filler.Write(make([]byte, size))
		}
		wantError(t, err, syscall.ENOSPC, "")
		testenv.Must(t, filler.Sync())
	}
	testenv.Must(t, filler.Close())

	for range 2 {
		wantError(t, u.ChangeSlot(t.Context(), "default", bob), syscall.ENOSPC, "unchanged")
		noTemporaryFile(t, u.path)
	}
	if !bytes.Equal(must(os.ReadFile(u.path)), before) {
		t.Error("the keyring changed")
	}
	testenv.Must(t, errors.Join(os.Remove(filler.Name()), syncDirectoryOf(u.path)))
	testenv.Must(t, u.ChangeSlot(t.Context(), "default", bob))
	mustUnlock(t, u.path, bob)
}

func TestAKeyIsNotHandedOverUntilItsDirectoryHasSynced(t *testing.T) {
	u := newKeyring(t, t.TempDir(), alice)
	saved := testHookStep
	defer func() { testHookStep = saved }()
	testHookStep = func(step string) error {
		if step == "sync directory" {
			return syscall.EIO
		}
		return nil
	}
	// The second finds the first one's keyring in place, and changes nothing.
	for _, edit := range []func(*Edit) error{addGeneration, func(*Edit) error { return nil }} {
		wantError(t, u.Update(t.Context(), edit, func(*Set) error { return nil }), syscall.EIO, "durable")
	}
}

package rekey_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/dev/child"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

const mib = 1 << 20

func TestRekeyKeepsContentAndAttributes(t *testing.T) {
	for _, mounted := range []bool{true, false} {
		t.Run(fmt.Sprint("mounted=", mounted), func(t *testing.T) {
			v := testenv.NewVolumeAt(t, testenv.LoopFS(t, "ext4", 128*mib, "-b", "4096").Dir+"/store")
			v.Mount()
			want := files{"empty": nil, "emptied": []byte("x"), "short": []byte("15\n"), "a/b/\xff\n": pattern(1, 8191), "large": pattern(2, 3*mib+5)}
			want.write(t, v)
			want["emptied"] = nil
			must(t, os.Truncate(v.Path("emptied"), 0))
			must(t, os.Chown(v.Path("short"), 4001, 4002))
			must(t, unix.Chmod(v.Path("short"), 0o4750))
			sparse := open(t, v.Path("sparse"))
			_, err := sparse.WriteAt([]byte("island"), 20*mib)
			must(t, err)
			must(t, sparse.Truncate(30*mib))
			must(t, unix.Fallocate(int(sparse.Fd()), 0, mib, 2*mib))
			must(t, unix.Fallocate(int(sparse.Fd()), unix.FALLOC_FL_KEEP_SIZE, 30*mib, mib))
			must(t, sparse.Close())
			want["sparse"] = slices.Concat(make([]byte, 20*mib), []byte("island"), make([]byte, 10*mib-6))
			remount(v)
			before := map[string]unix.Stat_t{}
			for name := range want {
				before[name] = stat(t, v.Path(name))
			}

			if !mounted {
				v.Unmount()
			}
			wantText(t, run(t, v, 0, "rekey"), "Re-keyed 5 files")
			if !mounted {
				v.Mount()
			}
			for name, old := range before {
				st := stat(t, v.Path(name))
				if st.Mode != old.Mode || st.Uid != old.Uid || st.Gid != old.Gid || st.Size != old.Size || mounted && st.Ino != old.Ino {
					t.Errorf("%q was %+v and is %+v", name, old, st)
				}
				if change := (st.Blocks - old.Blocks) * 512; change < -16<<10 || change > 16<<10 {
					t.Errorf("%q takes %d more bytes", name, change)
				}
				if name != "empty" && stat(t, v.Backing(name)).Mtim.Sec == old.Mtim.Sec {
					t.Errorf("the stored %q kept its modification time, so rsync would skip it", name)
				}
				if st.Mtim != old.Mtim {
					t.Errorf("%q has a new modification time, so a backup through the mount would copy it", name)
				}
			}
			want.checkCurrent(t, v)
			remount(v)
			want.check(t, v)
		})
	}
}

func TestHandlesMappingsAndLocksCarryOn(t *testing.T) {
	v := testenv.MountedVolume(t)
	want := files{"f": pattern(1, 10_000)}
	want.write(t, v)
	f := open(t, v.Path("f"))
	mapped, err := unix.Mmap(int(f.Fd()), 0, 10_000, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	must(t, err)
	must(t, unix.Flock(int(f.Fd()), unix.LOCK_EX))
	copy(mapped, "before")
	result := testenv.TryTdefs(t, command(v, "rekey")...)
	copy(mapped[5000:], "after")
	must(t, unix.Munmap(mapped))
	if result.Code != 0 {
		t.Fatal(result.Output())
	}
	_, err = f.WriteAt([]byte("appended"), 10_000)
	must(t, err)
	must(t, f.Sync())
	if testenv.Try(t, "flock", "-n", v.Path("f"), "true").Code == 0 {
		t.Error("the lock was lost")
	}
	// The backing file system hands the old inode out again.
	for i := range 20 {
		if other := open(t, v.Path(fmt.Sprint(i))); stat(t, other.Name()).Ino == stat(t, f.Name()).Ino || other.Close() != nil {
			t.Error("two files have one inode number")
		}
	}
	must(t, f.Close())
	copy(want["f"], "before")
	copy(want["f"][5000:], "after")
	want["f"] = append(want["f"], "appended"...)
	remount(v)
	want.check(t, v)
	want.checkCurrent(t, v)
}

func TestRekeyUnderChangingFiles(t *testing.T) {
	v := testenv.NewVolume(t)
	v.Binary = testenv.RaceBinary(t)
	v.Mount()
	names := []string{"a", "b", "d/c", "d/e"}
	want := files{}
	for i, name := range names {
		want[name] = pattern(byte(i), (i+1)*400_000)
	}
	want.write(t, v)
	random := rand.New(rand.NewPCG(3, 4))
	for range 3 {
		rekey := start(t, v, "rekey --rate 8M")
		for rekey.Running() {
			name := names[random.IntN(len(names))]
			if other := names[random.IntN(len(names))]; random.IntN(20) == 0 {
				must(t, unix.Renameat2(unix.AT_FDCWD, v.Path(name), unix.AT_FDCWD, v.Path(other), unix.RENAME_EXCHANGE))
				want[name], want[other] = want[other], want[name]
			}
			want[name] = change(t, random, v.Path(name), want[name])
		}
		must(t, rekey.Wait(testenv.Timeout))
		want.checkCurrent(t, v)
		remount(v)
		want.check(t, v)
	}
}

// change makes one random change to a file, and to the model of its content.
func change(t *testing.T, random *rand.Rand, path string, model []byte) []byte {
	t.Helper()
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	must(t, err)
	defer func() { must(t, f.Close()) }()
	offset, length := random.IntN(2*mib), 1+random.IntN(40_000)
	grow := func(size int) { model = append(model, make([]byte, max(0, size-len(model)))...) }
	switch random.IntN(10) {
	case 0:
		must(t, f.Truncate(int64(offset)))
		grow(offset)
		return model[:offset]
	case 1:
		must(t, unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, int64(offset), int64(length)))
		clear(model[min(offset, len(model)):min(offset+length, len(model))])
	default:
		grow(offset + length)
		copy(model[offset:], pattern(byte(offset), length))
		_, err := f.WriteAt(model[offset:][:length], int64(offset))
		must(t, err)
	}
	return model
}

func start(t *testing.T, v *testenv.Volume, words string) *child.Process {
	t.Helper()
	cmd := exec.Command(testenv.Binary(t), command(v, words)...)
	cmd.Stderr = t.Output()
	return testenv.Start(t, cmd)
}

func TestHardLinksWaitForAnUnmount(t *testing.T) {
	v := testenv.MountedVolume(t)
	want := files{"a": pattern(1, 20_000), "d/single": pattern(2, 10)}
	want.write(t, v)
	must(t, os.Link(v.Path("a"), v.Path("d/b")))
	want["d/b"] = want["a"]
	old := keyring(t, v).Current()
	wantText(t, run(t, v, 4, "rekey"), "d/b", "unmount")
	wantText(t, run(t, v, 0, "key prune"), "Kept generation "+old.String())
	v.Unmount()
	wantText(t, run(t, v, 0, "rekey"), "Resuming", "Re-keyed 1 file ")
	wantText(t, run(t, v, 0, "key prune"), "Destroyed generation "+old.String())
	v.Mount()
	want.check(t, v)
	if a, b := stat(t, v.Path("a")), stat(t, v.Path("d/b")); a.Ino != b.Ino || a.Nlink != 2 {
		t.Errorf("inodes %d and %d, with %d links", a.Ino, b.Ino, a.Nlink)
	}
}

func TestAnInterruptedRekeyResumes(t *testing.T) {
	for name, interrupt := range map[string]func(*testenv.Volume, *child.Process){
		"Ctrl-C":  func(_ *testenv.Volume, p *child.Process) { _ = p.Signal(unix.SIGINT) },
		"killed":  func(_ *testenv.Volume, p *child.Process) { _ = p.Signal(unix.SIGKILL) },
		"unmount": func(v *testenv.Volume, _ *child.Process) { remount(v) },
		"crash":   func(v *testenv.Volume, _ *child.Process) { v.Kill(); v.Mount() },
	} {
		t.Run(name, func(t *testing.T) {
			v := testenv.MountedVolume(t)
			want := files{"f": pattern(1, 2*mib)}
			want.write(t, v)
			// At this rate it would take days.
			rekey := start(t, v, "rekey --rate 1")
			testenv.Eventually(t, "the copy to begin", func() bool {
				staged, _ := os.ReadDir(v.Store + "/staging")
				return len(staged) > 0
			})
			wantText(t, run(t, v, 4, "rekey"), "is running")
			interrupt(v, rekey)
			if rekey.Wait(testenv.Timeout) == nil {
				t.Error("the interrupted command reported success")
			}
			testenv.Eventually(t, "the re-key to be resumed", func() bool {
				return testenv.TryTdefs(t, command(v, "rekey")...).Code != 4
			})
			if n := len(keyring(t, v).Generations()); n != 2 {
				t.Errorf("%d generations, want 2", n)
			}
			want.checkCurrent(t, v)
			want.check(t, v)
		})
	}
}

func TestRekeyStopsBeforeTheDiskIsFull(t *testing.T) {
	disk := testenv.LoopFS(t, "ext4", 96*mib, "-b", "4096")
	v := testenv.NewVolumeAt(t, disk.Dir+"/store")
	v.Mount()
	want := files{"a": pattern(1, 12*mib), "b": pattern(2, 12*mib), "c": pattern(3, 12*mib)}
	want.write(t, v)
	remount(v)
	var fs unix.Statfs_t
	must(t, unix.Statfs(disk.Dir, &fs))
	ballast := open(t, disk.Dir+"/ballast")
	must(t, unix.Fallocate(int(ballast.Fd()), 0, 0, int64(fs.Bavail)*fs.Frsize-24*mib))
	wantText(t, run(t, v, 1, "rekey"), "not enough space")
	want.check(t, v)

	// A revoked slot may know the generation that the stopped run was moving to.
	run(t, v, 0, "key add --recovery --name paper")
	run(t, v, 0, "key remove --name paper")
	// Room for one file is enough.
	must(t, ballast.Truncate(int64(fs.Bavail)*fs.Frsize-30*mib))
	must(t, ballast.Sync())
	run(t, v, 0, "rekey")
	if n := len(keyring(t, v).Generations()); n != 3 {
		t.Errorf("%d generations, want 3", n)
	}
	want.checkCurrent(t, v)
}

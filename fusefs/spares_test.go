package fusefs_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tdefs/tdefs/internal/cryptfile"
	"github.com/tdefs/tdefs/internal/dev/loopfs"
	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/keys"
	"golang.org/x/sys/unix"
)

// createFromSpare writes files in a directory of the volume until one is made
// from a spare, and returns that one, open and empty, and its name.
func createFromSpare(t *testing.T, v *testenv.Volume, prefix string) (f *os.File, name string) {
	t.Helper()
	count := 0
	testenv.Eventually(t, "a file that is born with a header", func() bool {
		for range 10 {
			count++
			name = fmt.Sprint(prefix, count)
			f = open(t, v.Path(name), os.O_RDWR|os.O_CREATE|os.O_EXCL)
			if stat(t, v.Backing(name)).Size == cryptfile.HeaderSize {
				return true
			}
			writeAt(t, f, []byte("content"), 0)
			must(t, f.Close())
		}
		return false
	})
	return f, name
}

func TestAFileMadeFromASpareIsLikeAnyOther(t *testing.T) {
	disk := newDisk(t, 256<<20)
	v := testenv.NewVolumeAt(t, disk.Dir+"/store")
	v.Mount()
	must(t, os.Chmod(v.Dir, 0o755))
	must(t, os.Mkdir(v.Path("d"), 0o777))
	user := syscall.Credential{Uid: 4321, Gid: 4322}
	// Each round finds the spares of the last, which do not suit it.
	for round, c := range []struct {
		dirMode, dirGroup, umask, group uint32
		rotate                          bool
	}{{0o777, 0, 0o77, 4322, false}, {0o2777, 55, 0o77, 55, false}, {0o2777, 56, 0o77, 56, false}, {0o2777, 56, 0o77, 56, true}, {0o777, 56, 0o22, 4322, false}} {
		must(t, os.Chown(v.Path("d"), 0, int(c.dirGroup)))
		must(t, unix.Chmod(v.Path("d"), c.dirMode))
		if c.rotate {
			testenv.Tdefs(t, "key", "rotate", "--key-file", v.KeyFile, v.Store)
		}
		ring, err := keys.Load(v.Store + "/keyring.json")
		must(t, err)
		batch := 0
		testenv.Eventually(t, "a file that is born with a header", func() (spare bool) {
			batch++
			prefix := fmt.Sprintf("d/%d-%d-", round, batch)
			time.Sleep(20 * time.Millisecond) // a spare's own times are older than a tick
			// Every second file stays empty, and has a header only if it was a spare.
			shellAs(t, user, v.Dir, fmt.Sprintf("umask %o; mkdir %sstart; for i in $(seq 20); do : >%[2]se$i; echo $i >%[2]sf$i; done", c.umask, prefix))
			start := stat(t, v.Path(prefix+"start")).Mtim
			for i := 1; i <= 20; i++ {
				wantContent(t, v.Path(fmt.Sprint(prefix, "f", i)), fmt.Appendln(nil, i))
				name := fmt.Sprint(prefix, "e", i)
				st := stat(t, v.Path(name))
				if st.Uid != user.Uid || st.Gid != c.group || st.Mode != unix.S_IFREG|0o666&^c.umask || st.Nlink != 1 || st.Size != 0 ||
					st.Blocks != 0 || min(st.Mtim.Nano(), st.Atim.Nano(), st.Ctim.Nano()) < start.Nano() {
					t.Fatalf("%s: %+v", name, st)
				}
				stored := open(t, v.Backing(name), os.O_RDONLY)
				report, err := cryptfile.Inspect(cryptfile.OS(stored), nil)
				must(t, errors.Join(err, stored.Close()))
				if spare = spare || report.HasHeader; report.HasHeader && report.Header.Generation != ring.Current() {
					t.Fatalf("%s is under a retired generation", name)
				}
			}
			return spare
		})
	}
	testenv.Eventually(t, "the end of the unused spares", func() bool {
		// ls fails if a descriptor is closed while it lists them.
		listing := testenv.Try(t, "ls", "-l", fmt.Sprintf("/proc/%d/fd", v.Pid()))
		return listing.Code == 0 && !strings.Contains(listing.Stdout, "/data/d/#")
	})
}

// PostgreSQL closes a new table's file before it writes to it.
func TestSparesAreMadeForFilesThatAreWrittenAfterAClose(t *testing.T) {
	v := testenv.NewVolumeAt(t, newDisk(t, 256<<20).Dir+"/store")
	v.Mount()
	count := 0
	testenv.Eventually(t, "a file that is born with a header", func() (spare bool) {
		var names []string
		for range 4 {
			count++
			names = append(names, fmt.Sprint(count))
			must(t, os.WriteFile(v.Path(fmt.Sprint(count)), nil, 0o644))
			spare = spare || stat(t, v.Backing(fmt.Sprint(count))).Size == cryptfile.HeaderSize
		}
		for _, name := range names {
			must(t, os.WriteFile(v.Path(name), []byte("content"), 0o644))
		}
		return spare
	})
}

func TestNoSpareIsMadeForEmptyFilesOrOnANearlyFullDisk(t *testing.T) {
	for _, c := range []struct {
		diskSize int64
		content  string
	}{{256 << 20, ""}, {32 << 20, "content"}} {
		v := testenv.NewVolumeAt(t, newDisk(t, c.diskSize).Dir+"/store")
		v.Mount()
		for i := range 100 {
			f := open(t, v.Path(fmt.Sprint(i)), os.O_WRONLY|os.O_CREATE)
			if size := stat(t, v.Backing(fmt.Sprint(i))).Size; size != 0 {
				t.Fatalf("%+v: new file %d takes %d bytes", c, i, size)
			}
			writeAt(t, f, []byte(c.content), 0)
		}
	}
}

// As on a plain disk, the sync of a new file is enough for its name too.
func TestFilesMadeFromSparesSurviveAPowerCut(t *testing.T) {
	for _, kind := range []loopfs.Type{loopfs.Ext4, loopfs.XFS} {
		t.Run(string(kind), func(t *testing.T) {
			testenv.NeedLoop(t, kind)
			disk, err := loopfs.New(testenv.TempDir(t), kind, 320<<20)
			must(t, err)
			t.Cleanup(func() { must(t, disk.Close()) })
			v := testenv.NewVolumeAt(t, disk.Dir+"/store")
			for round, content := range [][]byte{pattern(1, 10_000), {}} {
				v.Mount()
				unsynced, _ := createFromSpare(t, v, fmt.Sprint("unsynced", round))
				writeAt(t, unsynced, pattern(2, 10_000), 0)
				f, name := createFromSpare(t, v, fmt.Sprint("synced", round))
				writeAt(t, f, content, 0)
				must(t, unix.Fdatasync(int(f.Fd())))
				must(t, disk.PowerCut())
				v.Kill()
				_, _ = f.Close(), unsynced.Close() // the mount is dead
				must(t, disk.Remount())
				v.Mount()
				wantContent(t, v.Path(name), content)
				v.Unmount()
				testenv.Tdefs(t, "check", v.Store)
			}
		})
	}
}

package fusefs_test

import (
	"bytes"
	"os"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/testenv"
	"golang.org/x/sys/unix"
)

func TestACopyHasWhatWasStoredInAMappedHole(t *testing.T) {
	const size = 8 << 20
	likeExt4(t, func(dir string, saw *transcript) {
		for name, grow := range map[string]func(fd int) error{
			"truncated": func(fd int) error { return unix.Ftruncate(fd, size) },
			"reserved":  func(fd int) error { return unix.Fallocate(fd, 0, 0, size) },
		} {
			for _, copyCommand := range []string{"cp --sparse=always f copy", "tar -cSf - f | tar -xOf - >copy"} {
				f := open(t, dir+"/f", os.O_RDWR|os.O_CREATE|os.O_TRUNC)
				must(t, grow(int(f.Fd())))
				mapped, unmap := mapFile(t, int(f.Fd()), size)
				must(t, f.Close()) // the mapping is enough
				want := make([]byte, size)
				for _, at := range []int{4 << 20, 6<<20 + 4094} {
					copy(mapped[at:], "mark")
					copy(want[at:], "mark")
				}
				testenv.Run(t, "sh", "-ec", `cd "$0"; `+copyCommand, dir)
				got, err := os.ReadFile(dir + "/copy")
				must(t, err)
				if saw.note("equal: %t", bytes.Equal(got, want)); !bytes.Equal(got, want) {
					t.Errorf("%s: %q lost the stores into a file that was %s", dir, copyCommand, name)
				}
				unmap()
			}
		}
	})
}

func TestHolesShowAgainOnceNothingCanMapTheFile(t *testing.T) {
	v := testenv.MountedVolume(t)
	f := open(t, v.Path("f"), os.O_RDWR|os.O_CREATE)
	must(t, f.Truncate(1<<20))
	wantContent(t, f.Name(), make([]byte, 1<<20))
	must(t, f.Close())
	reader := open(t, f.Name(), os.O_RDONLY)
	testenv.Eventually(t, "the hole", func() bool {
		at, err := reader.Seek(0, unix.SEEK_HOLE)
		return err == nil && at == 0
	})
}

func TestTruncateFreesReservedSpace(t *testing.T) {
	likeExt4(t, func(dir string, saw *transcript) {
		for _, c := range []struct{ size, truncated int64 }{{1e6, 1e6}, {1e6, 1e5}, {1e6, 2e6}, {1e6, 0}, {0, 0}} {
			f := open(t, dir+"/f", os.O_RDWR|os.O_CREATE|os.O_EXCL)
			want := pattern(1, int(c.size))
			writeAt(t, f, want, 0)
			must(t, unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, 32<<20))
			must(t, f.Truncate(c.truncated))
			saw.note("%d bytes truncated to %d take %d MiB", c.size, c.truncated, (stat(t, f.Name()).Blocks+1024)/2048)
			wantContent(t, f.Name(), append(want, make([]byte, c.truncated)...)[:c.truncated])
			must(t, f.Close())
			must(t, os.Remove(f.Name()))
		}
	})
}

package e2e

import (
	"bytes"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/dev/loopfs"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// A volume's whole life, on each file system that the manual calls supported.
func TestSupportedFileSystems(t *testing.T) {
	for _, kind := range []loopfs.Type{loopfs.Ext4, loopfs.XFS, loopfs.Btrfs} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			disk := testenv.LoopFS(t, kind, 320<<20)
			v := testenv.NewVolumeAt(t, filepath.Join(disk.Dir, "store"))
			want := make([]byte, 4<<20+5)
			_, _ = rand.Read(want) // it never fails
			plain := testenv.TempDir(t)
			must(t, os.WriteFile(filepath.Join(plain, "file"), want, 0o600))
			testenv.Tdefs(t, "import", "--key-file", v.KeyFile, plain, v.Store)
			v.Mount()
			testenv.Tdefs(t, "rekey", "--key-file", v.KeyFile, v.Store)

			change := func(do func(*os.File) error) error {
				f, err := os.OpenFile(v.Path("file"), os.O_WRONLY, 0)
				must(t, err)
				return errors.Join(do(f), f.Sync(), f.Close())
			}
			const hole, holeSize = 1<<20 + 3, 100_000
			clear(want[hole : hole+holeSize])
			must(t, change(func(f *os.File) error {
				return unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, hole, holeSize)
			}))

			// btrfs never overwrites in place, so it alone may refuse.
			ballast := fillDisk(t, disk, 0)
			_, _ = rand.Read(want[2<<20 : 4<<20])
			overwrite := func(f *os.File) error {
				_, err := f.WriteAt(want[2<<20:4<<20], 2<<20)
				return err
			}
			err := change(overwrite)
			t.Logf("an overwrite on a full disk: %v", err)
			if kind != loopfs.Btrfs || !errors.Is(err, unix.ENOSPC) {
				must(t, err)
			}
			must(t, os.Truncate(ballast, 0))
			testenv.Run(t, "sync", "--file-system", ballast) // or btrfs keeps the space for 30 s
			awaitSpace(t, disk)
			must(t, change(overwrite))

			must(t, disk.PowerCut())
			v.Kill()
			must(t, disk.Remount())
			v.Mount()
			if !bytes.Equal(readFile(t, v.Path("file")), want) {
				t.Error("synced bytes changed")
			}
			v.Unmount()
			testenv.Tdefs(t, "check", "--key-file", v.KeyFile, v.Store)
		})
	}
}

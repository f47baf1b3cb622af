package loopfs_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/dev/loopfs"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestPowerCutKeepsOnlyWhatWasSynced(t *testing.T) {
	for _, kind := range []loopfs.Type{loopfs.Ext4, loopfs.XFS, loopfs.Btrfs} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			disk := testenv.LoopFS(t, kind, 320<<20)
			path := filepath.Join(disk.Dir, "file")
			f, err := os.Create(path)
			testenv.Must(t, err)
			_, err = f.WriteString("synced")
			testenv.Must(t, err)
			testenv.Must(t, f.Sync())
			testenv.Must(t, disk.PowerCut())
			_, err = f.WriteString(" and late")
			if err == nil && kind == loopfs.Btrfs {
				err = f.Sync()
			}
			if err == nil {
				t.Error("a write succeeded after the power cut")
			}
			_ = f.Close() // it may report the cut too

			testenv.Must(t, disk.Remount())
			if got, err := os.ReadFile(path); err != nil || string(got) != "synced" {
				t.Errorf("after the cut: %q, %v", got, err)
			}
			testenv.Must(t, os.WriteFile(path, []byte("again"), 0o600))
		})
	}
}

// Both file systems are the test's own, so a broken guard harms nothing.
func TestPowerCutRefusesAnotherDevice(t *testing.T) {
	disk, other := testenv.LoopFS(t, loopfs.Ext4, 16<<20), testenv.LoopFS(t, loopfs.Ext4, 16<<20)
	misdirected := *disk
	misdirected.Dir = other.Dir
	if err := misdirected.PowerCut(); err == nil || !strings.Contains(err.Error(), "is not on "+disk.Device()) {
		t.Errorf("PowerCut = %v, want a refusal", err)
	}
	testenv.Must(t, os.WriteFile(filepath.Join(other.Dir, "alive"), []byte("yes"), 0o600))
}

func TestBtrfsIsMadeBesideADiskWithoutPower(t *testing.T) {
	testenv.NeedLoop(t, loopfs.Btrfs)
	dark, point, dir := testenv.LoopFS(t, loopfs.XFS, 300<<20), testenv.TempDir(t), testenv.TempDir(t)
	// Like a tdefs mount, this one names a path on that disk as its source.
	testenv.Must(t, unix.Mount(dark.Dir+"/store", point, "tmpfs", 0, ""))
	unmounted := make(chan error)
	time.AfterFunc(time.Second, func() { unmounted <- unix.Unmount(point, unix.MNT_DETACH) })
	defer func() { testenv.Must(t, <-unmounted) }()
	testenv.Must(t, dark.PowerCut())

	disk, err := loopfs.New(dir, loopfs.Btrfs, 128<<20)
	testenv.Must(t, err)
	testenv.Must(t, disk.Close())
}

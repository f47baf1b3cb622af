package fusefs_test

import (
	"os"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/testenv"
	"golang.org/x/sys/unix"
)

// XFS frees the range before it finds that it cannot allocate it.
func TestRefusedZeroingLeavesNoStalePages(t *testing.T) {
	disk := testenv.LoopFS(t, "xfs", 320<<20)
	v := testenv.NewVolumeAt(t, disk.Dir+"/store")
	v.Mount()
	f := open(t, v.Path("a"), os.O_RDWR|os.O_CREATE)
	writeAt(t, f, pattern(1, 64<<10), 0)
	wantError(t, "zeroing more than fits", unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_ZERO_RANGE, 0, 1<<30), unix.ENOSPC)
	must(t, f.Close())

	shown, err := os.ReadFile(v.Path("a"))
	must(t, err)
	remount(v)
	wantContent(t, v.Path("a"), shown)
}

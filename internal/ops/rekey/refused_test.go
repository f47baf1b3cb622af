package rekey_test

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// To root an immutable directory is what a read-only one is to other users.
func TestLinkThatCannotBeReplacedLeavesTheVolumeMountable(t *testing.T) {
	const immutable = 0x10 // FS_IMMUTABLE_FL
	disk := testenv.LoopFS(t, "ext4", 64*mib, "-b", "4096")
	v := testenv.NewVolumeAt(t, disk.Dir+"/store")
	v.Mount()
	want := files{"fixed/linked": pattern(1, 9000)}
	want.write(t, v)
	must(t, os.Link(v.Path("fixed/linked"), v.Path("too")))
	want["too"] = want["fixed/linked"]
	v.Unmount()

	dir, err := os.Open(v.Backing("fixed"))
	must(t, err)
	t.Cleanup(func() { must(t, dir.Close()) })
	flags, err := unix.IoctlGetUint32(int(dir.Fd()), unix.FS_IOC_GETFLAGS)
	must(t, err)
	must(t, unix.IoctlSetPointerInt(int(dir.Fd()), unix.FS_IOC_SETFLAGS, int(flags|immutable)))
	wantText(t, run(t, v, 1, "rekey"), "fixed/linked", "operation not permitted")

	v.Mount()
	want.check(t, v)
	if a, b := stat(t, v.Path("fixed/linked")), stat(t, v.Path("too")); a.Ino != b.Ino {
		t.Errorf("the links are inodes %d and %d", a.Ino, b.Ino)
	}
	v.Unmount()

	must(t, unix.IoctlSetPointerInt(int(dir.Fd()), unix.FS_IOC_SETFLAGS, int(flags)))
	run(t, v, 0, "rekey")
	want.checkCurrent(t, v)
}

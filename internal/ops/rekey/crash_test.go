package rekey_test

import (
	"os"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// A mounted re-key swaps files by the same calls, so this covers it too.
func TestACrashAtEveryStep(t *testing.T) {
	disk := testenv.LoopFS(t, "ext4", 64*mib, "-b", "4096")
	v := testenv.NewVolumeAt(t, disk.Dir+"/store")
	v.Mount()
	want := files{"single": pattern(1, 20_001), "linked": pattern(2, 9000), "d/empty": nil}
	want.write(t, v)
	must(t, os.Link(v.Path("linked"), v.Path("d/too")))
	want["d/too"] = want["linked"]
	v.Unmount()

	step := 1
	for ; killAtStep(t, step, testenv.Binary(t), command(v, "rekey")...); step++ {
		// Committing the journal keeps every name, but none of the unsynced data.
		must(t, os.WriteFile(disk.Dir+"/commit", nil, 0o644))
		commit := open(t, disk.Dir+"/commit")
		must(t, commit.Sync())
		must(t, commit.Close())
		must(t, disk.PowerCut())
		must(t, disk.Remount())

		v.Mount()
		want.check(t, v)
		if a, b := stat(t, v.Path("linked")), stat(t, v.Path("d/too")); a.Ino != b.Ino || a.Nlink != 2 {
			t.Fatalf("after step %d the links are inodes %d and %d, with %d names", step, a.Ino, b.Ino, a.Nlink)
		}
		v.Unmount()
		run(t, v, 0, "rekey")
		want.checkCurrent(t, v)
	}
	if step < 25 {
		t.Errorf("a re-key took only %d steps", step)
	}
}

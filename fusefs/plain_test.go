package fusefs_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/loopfs"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// newDisk returns a journaled ext4 of its own.
func newDisk(t *testing.T, size int64) *loopfs.FS {
	t.Helper()
	testenv.NeedLoop(t, loopfs.Ext4)
	disk, err := loopfs.New(testenv.TempDir(t), loopfs.Ext4, size)
	must(t, err)
	t.Cleanup(func() { must(t, disk.Close()) })
	return disk
}

// A transcript lists what a program saw.
type transcript []string

func (tr *transcript) note(format string, args ...any) {
	*tr = append(*tr, fmt.Sprintf(format, args...))
}

// likeExt4 runs a program in a directory of plain ext4 and in one of a volume on
// the same disk. It must see the same in both.
func likeExt4(t *testing.T, program func(dir string, saw *transcript)) {
	t.Helper()
	disk := newDisk(t, 128<<20)
	v := testenv.NewVolumeAt(t, disk.Dir+"/store")
	v.Mount()
	var want, got transcript
	program(disk.Dir, &want)
	program(v.Dir, &got)
	if len(want) == 0 || len(got) != len(want) {
		t.Fatalf("tdefs gave %q, and ext4 %q", got, want)
	}
	for i, line := range slices.All(want) {
		if got[i] != line {
			t.Errorf("tdefs: %s\n ext4: %s", got[i], line)
		}
	}
}

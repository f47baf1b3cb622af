package rekey_test

import (
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/loopfs"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// btrfs moves a name to the end of its directory when a file is renamed over it.
func TestAListingAcrossARekeyHasEachNameOnce(t *testing.T) {
	testenv.NeedLoop(t, loopfs.Btrfs)
	disk, err := loopfs.New(testenv.TempDir(t), loopfs.Btrfs, 256<<20)
	must(t, err)
	t.Cleanup(func() { must(t, disk.Close()) })
	v := testenv.NewVolumeAt(t, disk.Dir+"/store")
	v.Mount()
	var want []string
	for i := range 150 { // more than one request's worth
		want = append(want, fmt.Sprintf("%0250d", i))
		must(t, os.WriteFile(v.Path(want[i]), []byte("x"), 0o644))
	}
	dir, err := os.Open(v.Dir)
	must(t, err)
	defer func() { must(t, dir.Close()) }()
	got, err := dir.Readdirnames(1)
	must(t, err)
	run(t, v, 0, "rekey")
	rest, err := dir.Readdirnames(0)
	must(t, err)
	got = slices.Sorted(slices.Values(append(got, rest...)))
	if !slices.Equal(got, want) {
		t.Errorf("the listing has %d names, %d of them distinct; want %d", len(got), len(slices.Compact(got)), len(want))
	}
}

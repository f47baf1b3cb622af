package fusefs_test

import (
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/hanwen/go-fuse/v2/posixtest"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

func TestPOSIX(t *testing.T) {
	// tdefs has no extended attributes, and the last case fails on ext4 too.
	leftOut := []string{"XAttr", "XAttrLarge", "FcntlFlockLocksFile"}
	v := testenv.MountedVolume(t)
	for _, name := range slices.Sorted(maps.Keys(posixtest.All)) {
		if slices.Contains(leftOut, name) {
			continue
		}
		var skipped bool
		t.Run(name, func(t *testing.T) {
			defer func() { skipped = t.Skipped() }()
			must(t, os.Mkdir(v.Path(name), 0o755))
			posixtest.All[name](t, v.Path(name))
		})
		if skipped && os.Geteuid() == 0 {
			t.Errorf("%s found something unsupported", name)
		}
	}
}

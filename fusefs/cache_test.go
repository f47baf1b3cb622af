package fusefs_test

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/testenv"
	"golang.org/x/sys/unix"
)

func TestWrittenPagesAreNotCachedTwice(t *testing.T) {
	const size, page = 8 << 20, 8192
	v := testenv.NewVolumeAt(t, newDisk(t, 64<<20).Dir+"/store")
	v.Mount()
	content := pattern(1, size)
	for name, syncEvery := range map[string]int{"table": size, "log": 16 * page} {
		f := open(t, v.Path(name), os.O_RDWR|os.O_CREATE)
		for at := 0; at < size; at += page {
			if writeAt(t, f, content[at:at+page], int64(at)); (at+page)%syncEvery == 0 {
				must(t, unix.Fdatasync(int(f.Fd())))
			}
		}
		must(t, f.Close())
		testenv.Eventually(t, "the dropping of the ciphertext of "+name, func() bool { return testenv.CachedBytes(t, v.Backing(name)) <= size/8 })
		wantContent(t, v.Path(name), content)
	}
}

func TestAFullDiskThatTheProgramHeardOfIsNoWarningAtUnmount(t *testing.T) {
	v := testenv.NewVolumeAt(t, newDisk(t, 16<<20).Dir+"/store")
	v.Mount()
	err := os.WriteFile(v.Path("f"), pattern(1, 20<<20), 0o644)
	wantError(t, "the write", err, unix.ENOSPC)
	if err := os.WriteFile(v.Path("g"), pattern(1, 1<<20), 0o644); !errors.Is(err, unix.ENOSPC) {
		t.Errorf("a second file gave %v", err)
	}
	v.Unmount()
	if strings.Contains(v.Log(), "may not have been reported") {
		t.Error("the log warns of a failure that was reported")
	}
}

package tree

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/tdefs/tdefs/internal/cryptfile"
	"github.com/tdefs/tdefs/internal/dev/testenv"
	"golang.org/x/sys/unix"
)

func TestOverwrittenPagesAreSweptUnlessWrittenInPart(t *testing.T) {
	const size = 1 << 20
	for length, stays := range map[int64]bool{size: false, size - 512: true} {
		f := newFixture(t)
		var fs unix.Statfs_t
		if must(t, f.Statfs(&fs)); fs.Type == unix.TMPFS_MAGIC {
			testenv.Missing(t, "the temporary directory is not on a disk")
		}
		f.backing, f.sweeper.interval = cryptfile.OS, 10*time.Millisecond
		n, file := f.create()
		must(t, file.Truncate(2*size))
		for at := int64(0); at < size; at += pageSize {
			_, err := file.WriteAt(make([]byte, pageSize), at)
			must(t, err)
		}
		must(t, file.Sync())
		f.Release(n)
		stored := filepath.Join(f.data.Name(), "a")
		f.Wrote(n, 0, length, true)
		testenv.Eventually(t, "the end of the sweeps", func() bool {
			f.sweeper.running.Lock()
			defer f.sweeper.running.Unlock()
			f.sweeper.mu.Lock()
			defer f.sweeper.mu.Unlock()
			return f.sweeper.timer == nil
		})
		if cached := testenv.CachedBytes(t, stored); cached > size/2 != stays {
			t.Errorf("after a write of %d bytes, %d are cached", length, cached)
		}
	}
}

package daemon

import (
	"cmp"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tdefs/tdefs/keys"
)

func TestCensusScansOnlyWhenTheCountMayHaveChanged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var scans, files atomic.Int64
		c := census{scan: func(keys.ID) (int64, error) {
			scans.Add(1)
			time.Sleep(time.Second)
			return files.Load(), nil
		}}
		current, now := keys.ID{1}, changes{}
		const unknown = -1
		// scrape asks every 15 s of simulated time, and checks the last answer.
		scrape := func(what string, times int, busy bool, wantFiles, wantScans int64) {
			t.Helper()
			var got int64
			for range times {
				if busy {
					now.removals++
				}
				asked := time.Now()
				got = *cmp.Or(c.count(current, now), new(int64(unknown)))
				if time.Since(asked) > 0 {
					t.Errorf("%s: a scrape waited", what)
				}
				time.Sleep(15 * time.Second)
			}
			if n := scans.Swap(0); got != wantFiles || n != wantScans {
				t.Errorf("%s: %d files after %d scans, want %d after %d", what, got, n, wantFiles, wantScans)
			}
		}
		files.Store(7)
		scrape("the first scrape", 1, false, unknown, 1)
		scrape("an idle day", 5760, false, 7, 0)
		files.Store(5)
		scrape("a busy 1050 s", 70, true, 5, 10)
		files.Store(0)
		scrape("a busy day with none left", 5760, true, 0, 2)
		files.Store(9)
		current = keys.ID{2}
		scrape("a rotation", 1, false, unknown, 1)
		scrape("after it", 1, false, 9, 0)
	})
}

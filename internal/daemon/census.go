package daemon

import (
	"sync"
	"time"

	"github.com/tdefs/tdefs/internal/daemon/metrics"
	"github.com/tdefs/tdefs/keys"
)

// censusRest is how many times its own length passes between a scan and the
// next, so that scans take at most 1% of a busy mount's time.
const censusRest = 100

// changes differs after anything that may have lowered the count.
type changes struct {
	removals uint64
	rekey    metrics.Rekey
}

// A census keeps the number of files under retired generations. It scans only
// when asked, in the background, and only if the number may have changed: no
// scrape waits for a scan, and an idle mount does none.
type census struct {
	scan func(current keys.ID) (int64, error)

	mu        sync.Mutex // guards the fields below
	scanning  bool
	current   keys.ID // the generation that the results below are for
	files     *int64  // nil until a scan has succeeded
	seen      changes // when that scan began
	empty     int     // how many scans in a row found nothing
	notBefore time.Time
}

// count returns the latest count, or nil if there is none yet.
func (c *census) count(current keys.ID, now changes) *int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	if current != c.current {
		c.current, c.files, c.empty, c.notBefore = current, nil, 0, time.Time{}
	}
	// No file goes back to a retired generation, but a rename can hide one from
	// a scan. So it takes two scans to settle on zero.
	stale := c.files == nil || now != c.seen && c.empty < 2
	if stale && !c.scanning && !time.Now().Before(c.notBefore) {
		c.scanning = true
		go c.recount(current, now)
	}
	return c.files
}

func (c *census) recount(current keys.ID, seen changes) {
	began := time.Now()
	files, err := c.scan(current)

	c.mu.Lock()
	defer c.mu.Unlock()
	c.scanning = false
	if current != c.current {
		return
	}
	c.notBefore = time.Now().Add(censusRest * time.Since(began))
	if err != nil {
		return // a failing disk shows in the health check
	}
	c.files, c.seen = &files, seen
	if c.empty++; files > 0 {
		c.empty = 0
	}
}

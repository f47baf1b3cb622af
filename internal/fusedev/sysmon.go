package fusedev

import (
	"runtime"
	"time"
)

const turnLength = 4 * time.Millisecond

// A turn is the time for which a worker has not passed through Go's scheduler.
//
// A worker only ever waits in system calls, so to the runtime's monitor it looks
// like a goroutine that never stops. After 10 ms the monitor takes its processor
// away, and then checks on it every 20 µs: thousands of wake-ups a second, each
// of which preempts the database. Yielding sooner keeps the monitor asleep.
type turn struct{ start time.Time }

func (t *turn) renew() {
	if time.Since(t.start) > turnLength {
		runtime.Gosched()
		t.start = time.Now()
	}
}

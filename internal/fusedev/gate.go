package fusedev

import (
	"sync/atomic"
	"time"
)

// A gate lies between reading a request and carrying it out. A read of the
// device cannot be called off, so this is where workers are stopped.
type gate struct {
	inside atomic.Int32
	// shut is nil while the gate is open, and is closed when it opens again.
	shut atomic.Pointer[chan struct{}]
}

func (g *gate) enter() {
	for {
		g.inside.Add(1)
		shut := g.shut.Load()
		if shut == nil {
			return
		}
		g.inside.Add(-1)
		<-*shut
	}
}

func (g *gate) leave() { g.inside.Add(-1) }

// Pause holds new requests back and waits for those under way. If that takes
// longer than limit, it lets all go on and returns nil. Otherwise they wait
// until resume is called, or until another server takes them over.
func (c *Conn) Pause(limit time.Duration) (resume func()) {
	shut := make(chan struct{})
	c.gate.shut.Store(&shut)
	resume = func() {
		c.gate.shut.Store(nil)
		close(shut)
	}
	for deadline := time.Now().Add(limit); c.gate.inside.Load() > 0; time.Sleep(100 * time.Microsecond) {
		if time.Now().After(deadline) {
			resume()
			return nil
		}
	}
	return resume
}

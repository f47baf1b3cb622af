package torture

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
)

// writers is how many clients commit side by side.
const writers = 2

// A ledger records, outside the disk under test, what the database promised.
type ledger struct {
	lastID atomic.Int64

	mu           sync.Mutex
	closed       bool
	acknowledged []int64
}

// nextID never repeats a number, even across crashes, so that it can also name
// scratch tables: InnoDB refuses the name of a file that a crash orphaned.
func (l *ledger) nextID() int64 { return l.lastID.Add(1) }

func (l *ledger) record(id int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.closed {
		l.acknowledged = append(l.acknowledged, id)
	}
}

// setClosed stops or resumes recording.
func (l *ledger) setClosed(closed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = closed
}

func (l *ledger) len() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.acknowledged)
}

// missing returns the acknowledged commits that are not among found.
func (l *ledger) missing(found map[int64]bool) []int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(l.acknowledged), func(id int64) bool { return found[id] })
}

// A load is the clients that keep a database busy until it crashes.
type load struct {
	clients []*client
	served  []*atomic.Int64 // requests acknowledged, by client
	wg      sync.WaitGroup

	mu   sync.Mutex
	errs []error
}

// startLoad starts the writers and, if asked, a client for the database's chores.
func startLoad(db database, l *ledger, chores bool) (*load, error) {
	ld := &load{}
	l.setClosed(false)
	jobs := slices.Repeat([]func(*client) error{func(c *client) error {
		id := l.nextID()
		if err := c.send(db.commit(id)); err != nil {
			return err
		}
		l.record(id)
		return nil
	}}, writers)
	if chores {
		var todo []string
		jobs = append(jobs, func(c *client) error {
			if len(todo) == 0 {
				todo = db.chores(l.nextID())
			}
			request := todo[0]
			todo = todo[1:]
			return c.send(request)
		})
	}
	for _, job := range jobs {
		c, err := connect(db.client())
		if err != nil {
			ld.stop()
			return nil, err
		}
		ld.repeat(c, job)
	}
	return ld, nil
}

func (ld *load) repeat(c *client, job func(*client) error) {
	served := new(atomic.Int64)
	ld.clients, ld.served = append(ld.clients, c), append(ld.served, served)
	ld.wg.Go(func() {
		err := job(c)
		for ; err == nil; err = job(c) {
			served.Add(1)
		}
		ld.mu.Lock()
		defer ld.mu.Unlock()
		ld.errs = append(ld.errs, err)
	})
}

// err returns the errors that have stopped clients so far.
func (ld *load) err() error {
	ld.mu.Lock()
	defer ld.mu.Unlock()
	return errors.Join(ld.errs...)
}

// warmUp waits until every client has been served, so that no crash hits an
// idle database however slow the machine is.
func (ld *load) warmUp(ctx context.Context) error {
	err := until(ctx, func() bool {
		return ld.err() != nil || !slices.ContainsFunc(ld.served, func(n *atomic.Int64) bool { return n.Load() < 2 })
	})
	if err != nil {
		return fmt.Errorf("waiting for the first commits: %w", err)
	}
	return ld.err()
}

func (ld *load) stop() {
	for _, c := range ld.clients {
		c.close()
	}
	ld.wg.Wait()
}

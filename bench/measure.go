package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	minRounds = 3
	// sliceTimeout is how far a slice may overrun before it counts as hung.
	sliceTimeout = 5 * time.Minute
)

// entrant is a contender's part in one row.
type entrant struct {
	contender
	run     slice
	samples []map[int]float64 // for each metric, by round
	err     error             // set once it has dropped out
	direct  int64             // bytes that took the direct path during the rounds
}

// measure runs a row. A contender that fails drops out, and the others go on.
func (l *lab) measure(ctx context.Context, r row) rowResult {
	var entrants []*entrant
	var preparing errgroup.Group
	preparing.SetLimit(2)
	for _, c := range r.entrants(l.contenders) {
		e := &entrant{contender: c}
		for range r.metrics {
			e.samples = append(e.samples, map[int]float64{})
		}
		entrants = append(entrants, e)
		preparing.Go(func() error {
			if e.run, e.err = r.prepare(ctx, l, c); e.err == nil {
				e.direct, e.err = l.direct.bytes(c)
			}
			return nil
		})
	}
	_ = preparing.Wait() // each entrant holds its own error

	settleErr := syncFileSystem(l.data)
	start := time.Now()
	for round := 0; ctx.Err() == nil && anyLeft(entrants) && l.another(r, round, time.Since(start)); round++ {
		// The machine's speed drifts, so neither side may always go first.
		for _, i := range rand.Perm(len(entrants)) {
			if e := entrants[i]; e.active() && (!e.secondary || l.Rounds > 0 || round%2 == 0) {
				e.err = l.sample(ctx, r, e, round)
			}
		}
	}
	for _, e := range entrants {
		l.checkDirect(e)
	}

	result := summarize(r, entrants)
	result.Disk = string(l.disk)
	result.fail("sync", settleErr)
	result.fail("clean-up", l.rowEnd.run())
	return result
}

func (e *entrant) active() bool { return e.err == nil }

func anyLeft(entrants []*entrant) bool { return slices.ContainsFunc(entrants, (*entrant).active) }

// checkDirect drops the figures of a preloaded contender whose work went through
// the mount after all, as it silently does when the library cannot be used.
func (l *lab) checkDirect(e *entrant) {
	if !e.preload {
		return
	}
	if e.err == nil {
		var total int64
		total, e.err = l.direct.bytes(e.contender)
		if e.direct = total - e.direct; e.err == nil && e.direct == 0 {
			e.err = errors.New("tdefs status shows that no I/O went direct")
		}
	}
	if e.err != nil {
		for _, samples := range e.samples {
			clear(samples)
		}
	}
}

// another reports whether a further round is due.
func (s sizes) another(r row, done int, elapsed time.Duration) bool {
	switch {
	case s.Rounds > 0:
		return done < s.Rounds
	case r.budget == 0:
		return done == 0
	}
	return done < minRounds || (elapsed+elapsed/time.Duration(done)).Seconds() <= cmp.Or(s.Budget, r.budget).Seconds()*s.Effort
}

func (l *lab) sample(ctx context.Context, r row, e *entrant, round int) error {
	// Some slices do an amount of work that grows with the scale.
	limit := sliceTimeout + 4*l.Slice + time.Duration(l.Scale+l.FileMiB/16)*time.Second
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	values, err := e.run(ctx)
	if err != nil {
		return err
	}
	for i, m := range r.metrics {
		if v := values[i]; math.IsNaN(v) || math.IsInf(v, 0) || v <= 0 && m.Sense != peak {
			return fmt.Errorf("measured %v %s", v, m.Unit)
		}
	}
	for i, v := range values {
		e.samples[i][round] = v
	}
	return nil
}

// timed returns the seconds that work took.
func timed(work func() error) (float64, error) {
	start := time.Now()
	err := work()
	return time.Since(start).Seconds(), err
}

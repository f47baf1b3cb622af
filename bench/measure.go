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
	// direct is the bytes that took the direct path during the rounds, and
	// directBefore those that its present sites had counted by the first.
	direct, directBefore int64
}

// measure runs a row. A contender that fails drops out, and the others go on.
func (l *lab) measure(ctx context.Context, r row) rowResult {
	var entrants []*entrant
	for _, c := range r.entrants(l.contenders) {
		e := &entrant{contender: c}
		for range r.metrics {
			e.samples = append(e.samples, map[int]float64{})
		}
		entrants = append(entrants, e)
	}
	var done setups
	var syncErr, endErr error
	for round := 0; len(done) < l.Setups && ctx.Err() == nil && anyLeft(entrants); {
		if l.Setups > 1 {
			endErr = errors.Join(endErr, l.endFamily())
		}
		l.prepare(ctx, r, entrants)
		syncErr = errors.Join(syncErr, syncFileSystem(l.data))
		done = append(done, round)
		round = l.runRounds(ctx, r, entrants, round)
		for _, e := range entrants {
			l.checkDirect(e)
		}
		endErr = errors.Join(endErr, l.rowEnd.run())
	}

	result := summarize(r, entrants, done)
	result.Disk = string(l.disk)
	result.fail("sync", syncErr)
	result.fail("clean-up", endErr)
	return result
}

// prepare goes in a random order, which decides where each contender's data lies.
func (l *lab) prepare(ctx context.Context, r row, entrants []*entrant) {
	var preparing errgroup.Group
	preparing.SetLimit(2)
	for _, i := range rand.Perm(len(entrants)) {
		if e := entrants[i]; e.active() {
			preparing.Go(func() error {
				if e.run, e.err = r.prepare(ctx, l, e.contender); e.err == nil {
					e.directBefore, e.err = l.direct.bytes(e.contender)
				}
				return nil
			})
		}
	}
	_ = preparing.Wait() // each entrant holds its own error
}

// runRounds numbers its rounds from first, and returns the next number.
func (l *lab) runRounds(ctx context.Context, r row, entrants []*entrant, first int) (next int) {
	start := time.Now()
	done := 0
	for ; ctx.Err() == nil && anyLeft(entrants) && l.another(r, done, time.Since(start)); done++ {
		// The machine's speed drifts, so neither side may always go first.
		for _, i := range rand.Perm(len(entrants)) {
			if e := entrants[i]; e.active() && (!e.secondary || l.Rounds > 0 || done%2 == 0) {
				e.err = l.sample(ctx, r, e, first+done)
			}
		}
	}
	return first + done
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
		if e.direct += total - e.directBefore; e.err == nil && total == e.directBefore {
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

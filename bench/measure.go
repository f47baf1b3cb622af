package main

import (
	"context"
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
			e.run, e.err = r.prepare(ctx, l, c)
			return nil
		})
	}
	_ = preparing.Wait() // each entrant holds its own error

	fmt.Fprint(l.log, "  round")
	settleErr := syncFileSystem(l.work)
	start := time.Now()
	for round := 0; ctx.Err() == nil && anyLeft(entrants) && l.another(r, round, time.Since(start)); round++ {
		fmt.Fprint(l.log, " ", round+1)
		// The machine's speed drifts, so neither side may always go first.
		for _, i := range rand.Perm(len(entrants)) {
			if e := entrants[i]; e.err == nil && (!e.secondary || l.Rounds > 0 || round%2 == 0) {
				e.err = l.sample(ctx, r, e, round)
			}
		}
	}
	fmt.Fprintln(l.log)

	result := summarize(r, entrants)
	result.fail("sync", settleErr)
	result.fail("clean-up", l.rowEnd.run())
	return result
}

func anyLeft(entrants []*entrant) bool {
	return slices.ContainsFunc(entrants, func(e *entrant) bool { return e.err == nil })
}

// another reports whether a further round is due. It never looks at the
// results, since stopping on a good one would bias them.
func (s sizes) another(r row, done int, elapsed time.Duration) bool {
	switch {
	case s.Rounds > 0:
		return done < s.Rounds
	case r.budget == 0:
		return done == 0
	}
	return done < minRounds || (elapsed+elapsed/time.Duration(done)).Seconds() <= r.budget.Seconds()*s.Effort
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

// Package torture crashes real databases and checks that they keep every commit
// they acknowledged. Each scenario gets a file system on a loop image of its
// own, so it needs root. It crashes only that file system and the processes
// that it started. scripts/torture.sh runs the whole plan.
package torture

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"

	"github.com/tdefs/tdefs/internal/dev/loopfs"
)

// Config is what all scenarios share.
type Config struct {
	Tdefs, Gocryptfs string // paths of the programs
	// Library is libtdefs.so, for the direct scenarios. Every user must be able to read it.
	Library string
	// Dir holds the disk images and the evidence of failures. Every user must be able to enter it.
	Dir string
	// Seed picks the moments of the faults. Scheduling still makes each run different.
	Seed uint64
}

// A Scenario is one database, on one layer and disk, crashed again and again.
type Scenario struct {
	Layer   Layer
	Engine  Engine
	Disk    loopfs.Type
	Faults  []Fault // taken in turn
	Crashes int
	// Direct mounts with --preload, and runs the database with the library.
	Direct bool
	// Control turns PostgreSQL's fsync off, to show that the harness notices a
	// loss. It stops at the first crash that loses commits.
	Control bool
}

// A Result counts what a scenario's crashes did.
type Result struct {
	Scenario
	Done         int // crashes made
	Restarted    int // of those, how often the database started again with no repair
	Clean        int // and how often it also had every commit and passed its own checks
	Acknowledged int // commits
	Lost         int // acknowledged commits that a restarted database did not have
	ShortPages   int // PostgreSQL files that were left ending in part of a page
	// Failures says why each crash that was not clean was not.
	Failures []error
}

// Passed reports whether the result is as it must be. Other layers than tdefs
// are only measured.
func (r Result) Passed() bool {
	switch {
	case r.Control:
		return r.Lost > 0
	case r.Layer == Tdefs:
		return len(r.Failures) == 0
	}
	return true
}

// Run plays a scenario. A crash that does harm is in the result, and the next
// starts from a new database. An error means that the harness could not go on.
func Run(ctx context.Context, c Config, s Scenario) (Result, error) {
	result := Result{Scenario: s}
	random := rand.New(rand.NewPCG(c.Seed, 0))
	for result.Done < s.Crashes && (!s.Control || result.Lost == 0) {
		t, err := newTrial(c, &result, random)
		if err != nil {
			return result, err
		}
		failure := t.play(ctx)
		result.Acknowledged += t.ledger.len()
		keep := failure != nil && ctx.Err() == nil && s.Layer == Tdefs && !s.Control
		if keep {
			failure = fmt.Errorf("%w\nevidence: %s", failure, t.rig.dir)
			err = os.WriteFile(t.rig.path("failure.txt"), fmt.Appendf(nil, "%v\nacknowledged: %v\n", failure, t.ledger.missing(nil)), 0o644)
		}
		if err := errors.Join(err, t.db.close(), t.rig.close(keep), ctx.Err()); err != nil {
			return result, errors.Join(err, failure)
		}
		if failure != nil {
			result.Failures = append(result.Failures, failure)
		}
	}
	return result, nil
}

// A trial is the life of one database, up to its first failure.
type trial struct {
	*Result
	rig    *rig
	db     database
	ledger *ledger
	random *rand.Rand
}

func newTrial(c Config, result *Result, random *rand.Rand) (*trial, error) {
	r, err := newRig(c, result.Scenario)
	if err != nil {
		return nil, err
	}
	db, err := newDatabase(result.Scenario, r)
	if err != nil {
		return nil, errors.Join(err, r.close(false))
	}
	if err := errors.Join(db.create(), r.sync()); err != nil {
		return nil, errors.Join(fmt.Errorf("create the database: %w", err), db.close(), r.close(false))
	}
	return &trial{Result: result, rig: r, db: db, ledger: &ledger{}, random: random}, nil
}

func (t *trial) play(ctx context.Context) error {
	for t.Done < t.Crashes && ctx.Err() == nil {
		fault := t.Faults[t.Done%len(t.Faults)]
		t.Done++
		if err := t.round(ctx, fault); err != nil {
			return fmt.Errorf("crash %d (%s): %w", t.Done, fault, err)
		}
		t.Clean++
	}
	return nil
}

func (t *trial) round(ctx context.Context, fault Fault) error {
	if err := t.db.start(); err != nil {
		return fmt.Errorf("start before the fault: %w", err)
	}
	if err := t.crash(ctx, fault); err != nil {
		return err
	}
	if err := t.db.start(); err != nil {
		return fmt.Errorf("restart: %w", err)
	}
	t.Restarted++
	if err := t.verify(); err != nil {
		return err
	}
	if fault == CutDuringRekey && t.Done == t.Crashes {
		return t.finishRekey()
	}
	return nil
}

// verify checks the running database, and stops it if all is well.
func (t *trial) verify() error {
	found, err := commitsIn(t.db)
	if err != nil {
		return err
	}
	if lost := t.ledger.missing(found); len(lost) > 0 {
		t.Lost += len(lost)
		return fmt.Errorf("%d acknowledged commits are missing, the first being %d", len(lost), lost[0])
	}
	return t.db.check(t.Result)
}

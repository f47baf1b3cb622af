package daemon

import (
	"context"
	"errors"
	"net/http"
	"os"
	"time"

	"github.com/tdefs/tdefs/internal/daemon/control"
	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/keeper"
	"github.com/tdefs/tdefs/internal/tree"
)

const (
	// A pause stalls every new request until those under way are done. Rather than
	// wait for a slow sync, the server looks for a better moment, and each time
	// allows a little longer.
	firstPause = 10 * time.Millisecond
	pauseRest  = 20 * time.Millisecond
	// quietTimeout is how long it looks.
	quietTimeout = 30 * time.Second
)

// handleReload does not return if it succeeds: the process exits.
func (d *daemon) handleReload(w http.ResponseWriter, _ *http.Request) {
	request, err := control.AcceptReload(w)
	if err != nil {
		d.log.Warn("a reload was asked for in vain", "error", err)
		return
	}
	err = d.reload(request.Program, func() {
		request.Answer(nil)
		os.Exit(0)
	})
	d.log.Warn("not reloaded", "error", err)
	request.Answer(err)
}

func (d *daemon) reload(program *os.File, leave func()) error {
	if !d.reloading.TryLock() {
		return failure.New(failure.Busy, "another reload is under way").WithHint("try again")
	}
	defer d.reloading.Unlock()
	successor, err := d.link.StartSuccessor(program)
	if err != nil {
		return cannotServe(err)
	}
	// This also cancels a re-key, whose command asks the next server to go on.
	d.control.hangUp()
	defer d.serveControl()
	ctx, cancel := context.WithTimeout(context.Background(), quietTimeout)
	defer cancel()
	err = d.whileQuiet(ctx, func() error {
		err := successor.HandOver()
		if err == nil {
			leave()
		}
		return cannotServe(err)
	})
	successor.Dismiss()
	if errors.Is(err, context.DeadlineExceeded) {
		return failure.New(failure.Busy, "some request or re-key did not finish in %s", quietTimeout).
			WithHint("try again once the store's file system is neither frozen nor overloaded")
	}
	return err
}

func cannotServe(err error) error {
	if refusal, ok := errors.AsType[*keeper.Refusal](err); ok && resultOf(refusal.Result) != nil {
		err = resultOf(refusal.Result)
	}
	return failure.New(failure.Failed, "the new tdefs cannot serve the mount: %w", err).
		WithHint("the old one still serves it; fix the cause, or stop the database, unmount and mount again")
}

// whileQuiet calls do at a moment when no request and no job is under way.
func (d *daemon) whileQuiet(ctx context.Context, do func() error) error {
	for {
		// As a job itself, it keeps others out, and hears of an unmount.
		err := d.server.Tree().RunJob(ctx, func(ctx context.Context) error {
			for limit := firstPause; ctx.Err() == nil; limit += limit / 16 {
				if resume := d.server.Pause(limit); resume != nil {
					defer resume()
					return do()
				}
				time.Sleep(pauseRest)
			}
			return context.Cause(ctx)
		})
		if !errors.Is(err, tree.ErrJobRunning) {
			return err
		}
		if time.Sleep(pauseRest); ctx.Err() != nil {
			return ctx.Err()
		}
	}
}

package rekey

import (
	"context"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/cryptfile"
	"github.com/tdefs/tdefs/internal/disk"
	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/internal/tree"
	"github.com/tdefs/tdefs/keys"
)

const (
	// Small files cost syncs rather than bytes, so several go at once and share
	// the device's flushes. They fit in the space that is kept free anyway.
	smallFile    = 1 << 20
	smallAtOnce  = 8
	maxPasses    = 20
	hintContinue = "run 'tdefs rekey' again to go on"
)

// Result says what a re-key did, and what it had to leave.
type Result struct {
	Generation keys.ID `json:"generation"`
	Files      int64   `json:"files"`
	Bytes      int64   `json:"bytes"`
	// Linked lists files with several hard links, in a mounted volume.
	Linked     List `json:"hard_linked"`
	Unreadable List `json:"unreadable"`
}

// A run is one call of Engine.Rekey.
type run struct {
	*Engine
	staging *os.File
	pace    pacer
	room    *room
}

// Rekey rewrites every file that is not under the current generation, at no
// more than rate bytes a second unless that is 0. It calls report now and then.
func (e *Engine) Rekey(ctx context.Context, rate int64, report func(Progress)) (result Result, err error) {
	err = e.runJob(ctx, func(ctx context.Context) error {
		if err := e.writable(); err != nil {
			return err
		}
		staging, err := e.Store.Staging()
		if err != nil {
			return err
		}
		stop := e.meter.start(report)
		r := &run{Engine: e, staging: staging, pace: newPacer(rate), room: &room{tree: e.Tree}}
		e.Log.Info("re-key started", "generation", e.Tree.Keys().Current())
		result, err = r.passes(ctx)
		stop()
		done := e.Progress()
		result.Generation, result.Files, result.Bytes = e.Tree.Keys().Current(), done.Files, done.Bytes
		e.Log.Info("re-key ended", "files", result.Files, "bytes", result.Bytes, "error", err)
		return errors.Join(err, staging.Close(), e.Store.RecoverStaging())
	})
	return result, err
}

func (r *run) old(f *file) bool { return f.header.Generation != r.Tree.Keys().Current() }

// passes walks until a scan finds nothing to do, since a walk misses files
// that are renamed under it.
func (r *run) passes(ctx context.Context) (Result, error) {
	for pass := range maxPasses {
		left, err := r.survey(ctx)
		if err != nil {
			return Result{}, err
		}
		if left.files == 0 {
			return left.Result, nil
		}
		r.Log.Debug("re-key pass", "pass", pass, "files", left.files, "bytes", left.bytes)
		r.meter.expect(left.bytes, left.files)
		if err := r.pass(ctx, left); err != nil {
			return Result{}, err
		}
	}
	return Result{}, failure.New(failure.Busy, "some files kept moving or changing through %d passes", maxPasses).WithHint(hintContinue)
}

// A survey is what is left to do.
type survey struct {
	Result
	files, bytes int64
	// groups holds the names of each file that has several, unless mounted.
	groups map[[2]uint64][]*file
}

func (r *run) survey(ctx context.Context) (*survey, error) {
	s := &survey{groups: map[[2]uint64][]*file{}}
	var err error
	s.Unreadable, err = r.scanAll(ctx, func(f *file) error {
		switch {
		case !r.old(f), f.stat.Nlink == 0: // a deleted file ends with its last descriptor
			return nil
		case f.stat.Nlink > 1 && r.Mounted:
			s.Linked.add(f.path, nil)
			return nil
		case f.stat.Nlink > 1:
			inode := [2]uint64{f.stat.Dev, f.stat.Ino}
			if s.groups[inode] = append(s.groups[inode], f); len(s.groups[inode]) > 1 {
				return nil
			}
		}
		s.files++
		s.bytes += f.bytes()
		return nil
	})
	return s, err
}

func (r *run) pass(ctx context.Context, left *survey) error {
	for _, small := range []bool{true, false} {
		workers, ctx := errgroup.WithContext(ctx)
		if workers.SetLimit(1); small {
			workers.SetLimit(smallAtOnce)
		}
		want := func(e *store.Entry) bool { return e.Stat.Nlink == 1 && e.Stat.Blocks*512 <= smallFile == small }
		walk := scanner{ctx: ctx, tree: r.Tree, want: want, visit: func(f *file) error {
			if r.old(f) {
				workers.Go(func() error { return r.rewrite(ctx, f, nil) })
			}
			return nil
		}}
		err := walk.Walk(r.Store.Data(), ".")
		if failed := workers.Wait(); failed != nil {
			return failed
		} else if err != nil {
			return err
		}
	}
	for _, group := range left.groups {
		var paths []string
		for _, f := range group {
			paths = append(paths, f.path)
		}
		err := r.rewrite(ctx, group[0], func(name string) error {
			return r.Store.ReplaceLinks(r.staging, name, group[0].header.File, paths)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// rewrite re-keys one file, by its one name or else through publish. A file
// that got away is no error: the next pass finds it.
func (r *run) rewrite(ctx context.Context, f *file, publish func(name string) error) error {
	var copied int64
	step := func(n int64) error {
		copied += n
		r.meter.bytes.Add(n)
		if err := r.room.watch(n); err != nil {
			return err
		}
		return r.pace.wait(ctx, n)
	}
	err := r.rewriteFile(ctx, f, step, publish)
	if err == nil {
		r.meter.files.Add(1)
		return nil
	}
	r.meter.bytes.Add(-copied)
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case publish == nil && (vanished(err) || errors.Is(err, tree.ErrLinked) || errors.Is(err, cryptfile.ErrChanged) ||
		errors.Is(err, cryptfile.ErrRewriting) || errors.Is(err, errReplaced)):
		return nil
	}
	err = fmt.Errorf("cannot re-key %s: %w", f.path, err)
	if failure.HintOf(err) != "" {
		return err
	}
	remedy := "fix the cause"
	if disk.Full(err) {
		remedy = disk.Remedy(err, r.Store.Path())
	}
	return failure.WithHint(err, "nothing is lost; %s, then %s", remedy, hintContinue)
}

var errReplaced = errors.New("another file has taken its name")

func (r *run) rewriteFile(ctx context.Context, f *file, step func(int64) error, publish func(name string) error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	var st unix.Stat_t
	n, err := r.Tree.LookupPath(f.path, &st)
	if err != nil {
		return err
	}
	defer r.Tree.Forget(n, 1)
	if st.Mode&unix.S_IFMT != unix.S_IFREG {
		return errReplaced
	}
	open, err := r.Tree.Open(n, false)
	if err != nil {
		return err
	}
	defer r.Tree.Release(n)
	if header, has := open.Header(); has && header.Generation == r.Tree.Keys().Current() {
		return errReplaced
	}
	if err := r.room.check(st.Blocks*512 + cryptfile.HeaderSize); err != nil {
		return err
	}
	if publish != nil {
		return r.Tree.RewriteLinked(n, r.staging, step, publish)
	}
	return r.Tree.Rewrite(n, r.staging, step)
}

package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"

	"github.com/tdefs/tdefs/internal/dev/fusemount"
)

// lab is a run's scratch directory and all that it has started there.
type lab struct {
	*options
	log     io.Writer
	work    string
	data    string // where sites go: work, or the file system of -disk
	keyFile string // unlocks every volume, and is gocryptfs's password

	rowEnd, familyEnd, runEnd cleanups
	direct                    directSites
	databases                 perContender[*database]
	fioSites                  perContender[*site]
}

func newLab(ctx context.Context, o *options, log io.Writer) (_ *lab, err error) {
	dir, err := filepath.Abs(o.dir)
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return nil, fmt.Errorf("-dir: %w", err)
	}
	work, err := scratch(dir, "tdefs-bench")
	if err != nil {
		return nil, err
	}
	l := &lab{options: o, log: log, work: work, data: work, keyFile: filepath.Join(work, "key")}
	defer func() {
		if err != nil {
			err = errors.Join(err, l.close())
		}
	}()

	if err := fusemount.WriteKey(l.keyFile); err != nil {
		return nil, err
	}
	if o.disk != "" {
		if err := l.mountDisk(o.disk); err != nil {
			return nil, err
		}
	}
	if o.binary != "" {
		o.binary, err = findBinary(o.binary)
		return l, err
	}
	fmt.Fprintln(log, "building tdefs")
	o.binary = filepath.Join(work, "tdefs")
	return l, execute(ctx, exec.Command("scripts/build.sh", work))
}

// endFamily removes what the last rows shared.
func (l *lab) endFamily() error {
	l.databases.forget()
	l.fioSites.forget()
	return l.familyEnd.run()
}

func (l *lab) close() error {
	return errors.Join(l.rowEnd.run(), l.endFamily(), l.runEnd.run(), os.RemoveAll(l.work))
}

// scratch makes a new directory that other users can enter.
func scratch(parent, prefix string) (string, error) {
	dir, err := os.MkdirTemp(parent, prefix+"-")
	if err != nil {
		return "", err
	}
	return dir, os.Chmod(dir, 0o755)
}

func randomBytes(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.Read(b) // it never fails
	return b
}

// cleanups undoes things in reverse order. It is safe for concurrent use.
type cleanups struct {
	mu    sync.Mutex
	steps []func() error
}

func (c *cleanups) add(step func() error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.steps = append(c.steps, step)
}

func (c *cleanups) run() (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, step := range slices.Backward(c.steps) {
		err = errors.Join(err, step())
	}
	c.steps = nil
	return err
}

// perContender keeps one fixture for each contender. Different contenders may
// use it concurrently.
type perContender[T any] struct{ made sync.Map }

func (p *perContender[T]) get(c contender, create func() (T, error)) (T, error) {
	if fixture, ok := p.made.Load(c.name); ok {
		return fixture.(T), nil
	}
	fixture, err := create()
	if err == nil {
		p.made.Store(c.name, fixture)
	}
	return fixture, err
}

func (p *perContender[T]) forget() { p.made.Clear() }

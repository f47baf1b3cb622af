package transfer

import (
	"context"
	"errors"
	"io/fs"
	"sync"

	"golang.org/x/sys/unix"
)

// An action is what a name in the source needs.
type action int

const (
	copyFile action = iota
	linkFile        // another of its names is, or will have been, copied
	keepFile        // an earlier run published it
)

// A job is one name on its way.
type job struct {
	entry
	to     *dir
	action action
	staged string // for copyFile: its name in the staging directory
	group  string // for a hard-linked file: its name among the workspace's links
}

type dirPair struct{ from, to *dir }

// A batch is the jobs that share their syncs.
type batch struct {
	jobs     []*job
	dirs     map[string]dirPair
	bytes    int64
	reserved int64
	copies   sync.WaitGroup
}

// open returns the batch's own descriptors for a directory of the source and for its copy.
func (b *batch) open(path string, source, destinationRoot *dir) (pair dirPair, err error) {
	pair, ok := b.dirs[path]
	if ok {
		return pair, nil
	}
	if pair.from, err = source.openDir("."); err == nil {
		pair.to, err = destinationRoot.descend(path)
	}
	b.dirs[path] = pair
	return pair, err
}

func (b *batch) close() {
	for _, pair := range b.dirs {
		pair.from.close()
		pair.to.close()
	}
}

// verifyBatch makes the staged copies durable and reads them back.
func (p *pipeline) verifyBatch(b *batch) error {
	b.copies.Wait()
	if err := context.Cause(p.ctx); err != nil {
		return err
	}
	// Before the rename: a file system may commit a new name ahead of the
	// data, and a power cut would then leave a hollow file that looks finished.
	if err := p.disk.sync(p.work.staging); err != nil {
		return err
	}
	p.step("copies synced")
	var checks sync.WaitGroup
	for _, j := range b.jobs {
		if j.action != linkFile {
			p.spawn(p.verifySlots, &checks, func() error { return p.verify(j) })
		}
	}
	checks.Wait()
	return nil
}

// commit publishes a verified batch and, in a move, deletes its sources.
func (p *pipeline) commit(b *batch) error {
	for _, j := range b.jobs {
		if err := p.publish(j); err != nil {
			return err
		}
		p.Meter.Add(0, 1)
		p.step("published")
	}
	for _, pair := range b.dirs {
		if err := p.disk.written(pair.to.fd, pair.to.path); err != nil {
			return err
		}
	}
	if !p.move {
		return nil
	}
	// The source may be on another file system, which could commit the
	// deletion while this one loses the rename. So the new names, their
	// parents and the links become durable first. That goes for what an
	// earlier run published too: it may have been killed just here.
	if err := p.disk.sync(p.work.links); err != nil {
		return err
	}
	p.step("names synced")
	for _, j := range b.jobs {
		if err := p.deleteSource(j); err != nil {
			return err
		}
		p.step("source deleted")
	}
	for _, pair := range b.dirs {
		if err := p.sourceDisk.written(pair.from.fd, pair.from.path); err != nil {
			return err
		}
	}
	return nil
}

func (p *pipeline) publish(j *job) error {
	staging, links := p.work.staging, p.work.links
	switch j.action {
	case linkFile:
		// An inode number is weak evidence on which to delete a file, so this name is compared too.
		if err := p.verify(j); err != nil {
			return err
		}
		return links.link(j.group, j.to, j.name)
	case copyFile:
		if j.group != "" {
			if err := staging.link(j.staged, links, j.group); err != nil {
				return err
			}
			p.mu.Lock()
			delete(p.copying, j.group)
			p.mu.Unlock()
			p.step("group recorded")
		}
		return staging.rename(j.staged, j.to, j.name)
	}
	return nil
}

func (p *pipeline) deleteSource(j *job) error {
	if err := j.checkUnchanged(); err != nil {
		return err
	}
	return despiteMode(j.parent, func() error { return j.parent.unlink(j.name) })
}

func (j *job) checkUnchanged() error {
	now, err := j.parent.lookUp(j.name)
	if err == nil && (now == nil || !unchanged(j.stat, now, j.group != "")) {
		return changedError(j.String())
	}
	return err
}

// despiteMode changes a directory of a move's source that its owner has made
// read-only. The journal holds the mode that it had.
func despiteMode(d *dir, change func() error) error {
	err := change()
	if errors.Is(err, fs.ErrPermission) && unix.Fchmod(d.fd, 0o700) == nil {
		return change()
	}
	return err
}

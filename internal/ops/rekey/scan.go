package rekey

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/cryptfile"
	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/internal/tree"
	"github.com/tdefs/tdefs/keys"
)

// maxNamed is how many files a List names.
const maxNamed = 1000

// A List counts files that need attention, and names the first of them.
type List struct {
	Count int64    `json:"count"`
	Files []string `json:"files,omitempty"`
}

func (l *List) add(path string, why error) {
	if l.Count++; len(l.Files) < maxNamed {
		if why != nil {
			path = fmt.Sprintf("%s: %v", path, why)
		}
		l.Files = append(l.Files, path)
	}
}

// A file is a regular file with a header, as a scan found it.
type file struct {
	path   string
	stat   unix.Stat_t // of the stored file
	header cryptfile.Header
}

// bytes is about how much a rewrite copies.
func (f *file) bytes() int64 { return min(cryptfile.PlainSize(f.stat.Size), f.stat.Blocks*512) }

// A scanner visits the files that have a header, empty ones too.
type scanner struct {
	ctx  context.Context
	tree *tree.Tree
	// want, unless nil, chooses the files of a walk.
	want       func(*store.Entry) bool
	visit      func(*file) error
	unreadable List
}

// scanAll visits every file at least once, even one that is renamed meanwhile or
// is open with no name. It returns what it could not read.
func (e *Engine) scanAll(ctx context.Context, visit func(*file) error) (List, error) {
	s := &scanner{ctx: ctx, tree: e.Tree, visit: visit}
	err := e.Tree.Scan(s)
	return s.unreadable, err
}

// Walk implements tree.Scanner.
func (s *scanner) Walk(dir *os.File, dirPath string) error {
	err := store.HeaderScan{Keys: s.tree.Keys(), Want: s.want}.Run(s.ctx, dir, func(found *store.Scanned) error {
		f := &file{path: path.Join(dirPath, found.Path), stat: found.Stat, header: found.Report.Header}
		has, err := found.Report.HasHeader, found.Err
		if found.IsRegular() && (!has || err != nil || found.Report.Err != nil) {
			// Its header may be on its way, under a generation chosen before the scan.
			f.header, has, err = s.tree.HeaderAt(int(found.Dir.Fd()), found.Name)
		}
		return s.report(f, has, err)
	})
	if dirPath != "." && errors.Is(err, unix.ENOENT) {
		return nil // it was removed, and so is empty
	}
	return err
}

// Visit implements tree.Scanner.
func (s *scanner) Visit(n *tree.Node) error {
	f := &file{path: s.tree.Path(n)}
	open, err := s.tree.Open(n, false)
	if err != nil {
		s.unreadable.add(f.path, err)
		return nil
	}
	defer s.tree.Release(n)
	var has bool
	f.header, has = open.Header()
	return s.report(f, has, s.tree.With(n, func(fd int) error { return unix.Fstat(fd, &f.stat) }))
}

func (s *scanner) report(f *file, hasHeader bool, err error) error {
	if err != nil && !vanished(err) {
		s.unreadable.add(f.path, err)
	}
	if err != nil || !hasHeader {
		return nil
	}
	return s.visit(f)
}

// vanished reports whether err means that a name no longer leads to its file.
func vanished(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ESTALE) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}

// Usage is the result of a scan that no file can have escaped.
type Usage struct {
	// Files counts the names under each generation, and the open files that have
	// none. A file that was renamed during the scan may count twice.
	Files      map[keys.ID]int64 `json:"files"`
	Unreadable List              `json:"unreadable"`
}

// Usage scans the volume. What it finds stays true of the retired generations,
// since no file ever moves to one.
func (e *Engine) Usage(ctx context.Context) (Usage, error) {
	usage := Usage{Files: map[keys.ID]int64{}}
	err := e.runJob(ctx, func(ctx context.Context) (err error) {
		// A read-only mount has neither finished an interrupted swap, whose copy
		// lies outside data/, nor synced what the last writer deleted.
		if err := e.writable(); err != nil {
			return err
		}
		usage.Unreadable, err = e.scanAll(ctx, func(f *file) error {
			usage.Files[f.header.Generation]++
			return nil
		})
		if err != nil {
			return err
		}
		// A crash must not bring back a file that was deleted or replaced.
		return e.Store.Sync()
	})
	return usage, err
}

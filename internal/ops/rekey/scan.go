package rekey

import (
	"context"
	"errors"
	"fmt"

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

// scan visits every file that has a header, empty ones too, among those that
// want, unless nil, accepts. It returns what it could not read.
func (e *Engine) scan(ctx context.Context, want func(*unix.Stat_t) bool, visit func(*file) error) (unreadable List, err error) {
	err = e.Store.Walk(func(entry *store.Entry, err error) error {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err == nil && (!entry.IsRegular() || want != nil && !want(&entry.Stat)) {
			return nil
		}
		f := &file{path: entry.Path, stat: entry.Stat}
		var has bool
		if err == nil {
			f.header, has, err = e.header(entry)
		}
		if err != nil && !vanished(err) {
			unreadable.add(entry.Path, err)
		}
		if err != nil || !has {
			return nil
		}
		return visit(f)
	})
	return unreadable, err
}

// vanished reports whether err means that a name no longer leads to its file.
func vanished(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ESTALE) || errors.Is(err, unix.ENOTDIR)
}

func (e *Engine) header(entry *store.Entry) (cryptfile.Header, bool, error) {
	if stored, err := entry.Open(unix.O_RDONLY); err == nil {
		report, err := cryptfile.Inspect(cryptfile.OS(stored), e.Tree.Keys())
		if errors.Join(err, stored.Close(), report.Err) == nil && report.HasHeader {
			return report.Header, true, nil
		}
	}
	// Its header may be on its way, under a generation chosen before the scan.
	// The open file knows, and waits for that write.
	var st unix.Stat_t
	n, err := e.Tree.LookupPath(entry.Path, &st)
	if err != nil {
		return cryptfile.Header{}, false, err
	}
	defer e.Tree.Forget(n, 1)
	if st.Mode&unix.S_IFMT != unix.S_IFREG {
		return cryptfile.Header{}, false, nil
	}
	return e.headerOf(n)
}

func (e *Engine) headerOf(n *tree.Node) (cryptfile.Header, bool, error) {
	open, err := e.Tree.Open(n, false)
	if err != nil {
		return cryptfile.Header{}, false, err
	}
	defer e.Tree.Release(n)
	header, has := open.Header()
	return header, has, nil
}

// Usage is the result of a scan that no file can have escaped.
type Usage struct {
	// Files counts the names under each generation.
	Files      map[keys.ID]int64 `json:"files"`
	Unreadable List              `json:"unreadable"`
}

// Usage scans the volume with renames blocked. What it finds stays true of the
// retired generations, since no file ever moves to one.
func (e *Engine) Usage(ctx context.Context) (Usage, error) {
	usage := Usage{Files: map[keys.ID]int64{}}
	err := e.runJob(ctx, func(ctx context.Context) error {
		// A read-only mount has neither finished an interrupted swap, whose copy
		// lies outside data/, nor synced what the last writer deleted.
		if err := e.writable(); err != nil {
			return err
		}
		err := e.Tree.WithoutMoves(func() (err error) {
			usage.Unreadable, err = e.scan(ctx, nil, func(f *file) error {
				usage.Files[f.header.Generation]++
				return nil
			})
			for _, n := range e.Tree.Unnamed() {
				if header, has, err := e.headerOf(n); err != nil {
					usage.Unreadable.add("an open file with no name", err)
				} else if has {
					usage.Files[header.Generation]++
				}
				e.Tree.Forget(n, 1)
			}
			return err
		})
		if err != nil {
			return err
		}
		// A crash must not bring back a file that was deleted or replaced.
		return e.Store.Sync()
	})
	return usage, err
}

package store

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/cryptfile"
)

// HeaderScan reads the header of each regular file in a tree of stored files.
// It is safe beside a running daemon.
type HeaderScan struct {
	// Keys, if set, verifies each header. Otherwise only its checksum is checked.
	Keys cryptfile.Keys
	// Want, if set, chooses among the regular files.
	Want func(*Entry) bool
	// Readers is how many files are read and visited at once. If it is more than
	// one, a visitor must not use Entry.Dir.
	Readers int
	// FromDisk reads past the page cache.
	FromDisk bool
}

// Scanned is a file that a HeaderScan has read, or an entry that it could not.
type Scanned struct {
	*Entry
	// Err says why the entry could not be examined, listed, opened or read. What
	// is wrong with a header that was read is in Report.Err.
	Err    error
	Report cryptfile.Report
	// File is open for reading during the visit, or nil if it could not be opened.
	File *os.File
}

// Run visits the files beneath root, leaving out those that vanish meanwhile.
// An error from visit ends the scan.
func (h HeaderScan) Run(ctx context.Context, root *os.File, visit func(*Scanned) error) error {
	readers, running := errgroup.WithContext(ctx)
	readers.SetLimit(max(1, h.Readers))
	err := Walk(root, func(e *Entry, err error) error {
		if running.Err() != nil {
			return context.Cause(running)
		}
		if err == nil && (!e.IsRegular() || h.Want != nil && !h.Want(e)) {
			return nil
		}
		s := &Scanned{Entry: e, Err: err}
		if err == nil {
			s.File, s.Err = e.Open(unix.O_RDONLY)
		}
		switch {
		case errors.Is(s.Err, fs.ErrNotExist):
		case h.Readers > 1:
			readers.Go(func() error { return h.read(s, visit) })
		default:
			return h.read(s, visit)
		}
		return nil
	})
	if failed := readers.Wait(); failed != nil {
		return failed
	}
	return err
}

func (h HeaderScan) read(s *Scanned, visit func(*Scanned) error) error {
	if s.File == nil {
		return visit(s)
	}
	defer s.File.Close() //nolint:errcheck // only read
	if h.FromDisk {
		// Both calls are only advice.
		_ = unix.Fadvise(int(s.File.Fd()), 0, 0, unix.FADV_RANDOM)
		_ = unix.Fadvise(int(s.File.Fd()), 0, cryptfile.HeaderSize, unix.FADV_DONTNEED)
	}
	// A fault is read twice: a daemon may have been in the middle of writing the header.
	for range 2 {
		s.Report, s.Err = cryptfile.Inspect(cryptfile.OS(s.File), h.Keys)
		if s.Err == nil && s.Report.Err == nil && s.Report.Copies == [2]error{} {
			break
		}
	}
	return visit(s)
}

package transfer

import (
	"io"
	"io/fs"

	"github.com/tdefs/tdefs/internal/cryptfile"
	"github.com/tdefs/tdefs/internal/failure"
)

// content is what a file holds, in the clear.
type content interface {
	cryptfile.Source
	io.WriterAt
	io.Closer
	Truncate(size int64) error
}

// A format is the way in which a tree's files hold their content.
type format interface {
	size(storedSize int64) int64
	storedSize(size int64) int64
	// open makes no syncs, and so may write only to a staged file.
	open(b cryptfile.Backing, path string) (content, error)
}

type plainFormat struct{}

func (plainFormat) size(storedSize int64) int64 { return storedSize }
func (plainFormat) storedSize(size int64) int64 { return size }

func (plainFormat) open(b cryptfile.Backing, _ string) (content, error) { return borrowed{b}, nil }

type storedFormat struct{ keys cryptfile.Keys }

func (storedFormat) size(storedSize int64) int64 { return cryptfile.PlainSize(storedSize) }
func (storedFormat) storedSize(size int64) int64 { return size + cryptfile.Overhead }

func (s storedFormat) open(b cryptfile.Backing, path string) (content, error) {
	f, err := cryptfile.OpenStaged(borrowed{b}, s.keys)
	if err != nil {
		return nil, failure.New(failure.Damage, "%w", &fs.PathError{Op: "decrypt", Path: path, Err: err}).
			WithHint("'tdefs check' lists all such files; move them out of the store, and run the same command again")
	}
	return f, nil
}

// borrowed leaves the closing of a file to whoever opened it.
type borrowed struct{ cryptfile.Backing }

func (borrowed) Close() error { return nil }

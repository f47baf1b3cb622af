package cryptfile

import (
	"io"

	"github.com/tdefs/tdefs/blockcipher"
	"github.com/tdefs/tdefs/keys"
)

// Backing is the file that holds the header and the ciphertext. Its offsets
// are those of the stored file. Reads, syncs and writes within the size may run
// beside other calls.
type Backing interface {
	io.ReaderAt
	// WriteAt returns an error whenever it writes less than it was given.
	io.WriterAt
	io.Closer
	Size() (int64, error)
	Truncate(size int64) error
	// Allocate changes a range's space and never the file's size.
	Allocate(mode Space, offset, length int64) error
	// Sync is fdatasync if dataOnly is set, and otherwise fsync.
	Sync(dataOnly bool) error
	// WriteOut sends a range to the device and waits, without flushing the
	// device's cache. Like Sync, it may use up the report of a failed write-back.
	WriteOut(offset, length int64) error
	// StartWriteOut begins a WriteOut, and leaves any failure for that to report.
	// It may run beside Close, and does nothing afterwards.
	StartWriteOut(offset, length int64)
	// AwaitThaw returns once the file system is not frozen. It changes nothing.
	AwaitThaw()
	// KeepCached stops what is read and written being dropped from the page cache.
	KeepCached()
	// SeekData and SeekHole are lseek's; they give ENXIO past the end.
	SeekData(offset int64) (int64, error)
	SeekHole(offset int64) (int64, error)
}

// Space is what Allocate does to a range.
type Space uint8

// The ways to change a range's space.
const (
	Reserve   Space = iota // allocate it, keeping its content
	PunchHole              // free it, so that it reads as zeros
	ZeroRange              // allocate it and make it read as zeros
)

// Keys is what a file needs of its volume's keyring. *keys.Set is one.
type Keys interface {
	Volume() keys.ID
	Cipher() blockcipher.Algorithm
	Current() keys.ID
	Key(generation keys.ID) ([]byte, bool)
}

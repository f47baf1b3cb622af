package cryptfile

import (
	"errors"
	"fmt"
	"io"

	"golang.org/x/sys/unix"
)

// tailState is what is known of the slack: the last cell's padding and the
// trailer. Stale bytes there would become content when the file grows.
type tailState uint8

const (
	tailClean tailState = iota
	// tailUnchecked: the slack may be stale, and reading it will tell. An empty
	// file's size may not be durable yet.
	tailUnchecked
	// tailDirty: a write to the slack failed or was not synced, so the cache may
	// show it clean while the disk does not.
	tailDirty
	// tailUncut: the backing file may be longer than the size, at least on the
	// disk. The slack is still content there, and must not be rewritten.
	tailUncut
)

// prepare makes the file safe to change: it has a durable header, a durable
// size after a shrink, and clean slack.
func (f *File) prepare() error {
	if err := f.writable(); err != nil {
		return err
	}
	if f.cipher == nil {
		return f.writeHeader()
	}
	var err error
	switch {
	case f.tail == tailUncut:
		err = f.cut()
	case f.tail == tailUnchecked && f.size.Load() == 0:
		// It may have been emptied with no sync, even by an earlier File. A crash
		// must not bring the old size back over new content.
		err = f.durably(func() error { return nil })
	}
	if err != nil {
		return err
	}
	if f.tail == tailClean {
		return nil
	}
	return f.cleanSlack()
}

func (f *File) writable() error {
	if f.header.ReadOnly != 0 {
		return fmt.Errorf("%w to write it: %w", ErrNewerFormat, unix.EROFS)
	}
	return f.broken
}

func (f *File) writeHeader() error {
	h, start, err := newHeader(f.keys, f.keys.Current())
	if err != nil {
		return err
	}
	cipher, err := h.cipher(f.keys)
	if err != nil {
		return err
	}
	// Sync it now: were data to reach the disk first, the file could never be opened.
	err = f.durably(func() error {
		n, err := f.backing.WriteAt(start, 0)
		// Short of the second copy, it cannot be taken for a whole header later.
		f.headerFailed = f.headerFailed || n > secondCopy || !errors.Is(err, unix.ENOSPC) && !errors.Is(err, unix.EDQUOT)
		return err
	})
	if err != nil {
		cipher.Wipe()
		return err
	}
	f.header, f.cipher, f.tail, f.headerFailed = h, cipher, tailClean, false
	return nil
}

// cut shortens the backing file to the size. Until that is durable, a
// crash brings the old size back, so nothing past the new one may be rewritten.
func (f *File) cut() error {
	if err := f.durably(func() error { return f.backing.Truncate(storedSize(f.size.Load())) }); err != nil {
		return err
	}
	f.tail = tailDirty
	return nil
}

// storedSize is PlainSize's inverse. An emptied file keeps only its header,
// and so has no slack to go stale.
func storedSize(size int64) int64 {
	if size == 0 {
		return HeaderSize
	}
	return size + Overhead
}

// cleanSlack rewrites stale slack, and syncs it because a later, larger size
// may reach the disk before the slack does.
func (f *File) cleanSlack() error {
	size := f.size.Load()
	start := floorCell(size)
	buf := cellBuffers.Get().(*cellBuffer)
	defer cellBuffers.Put(buf)
	slack := buf[:size+TrailerSize-start]
	n, err := f.backing.ReadAt(slack, HeaderSize+start)
	switch {
	case errors.Is(err, io.EOF) && size == 0:
		slack = slack[:n]
	case errors.Is(err, io.EOF):
		return errCut
	case err != nil:
		return err
	}
	last := slack[:ceilCell(size)-start] // empty if the content ends with a cell
	f.decrypt(last, start)
	if stale := slack[size-start:]; len(stale) > 0 && (f.tail == tailDirty || !allZero(stale)) {
		clear(stale)
		f.encrypt(last, last, start)
		f.tail = tailDirty
		err := f.durably(func() error {
			_, err := f.backing.WriteAt(slack, HeaderSize+start)
			return err
		})
		if err != nil {
			return err
		}
	}
	f.tail = tailClean
	return nil
}

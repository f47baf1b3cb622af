package cryptfile

import (
	"crypto/rand"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/tdefs/tdefs/keys"
)

// syncsAtOnce lets the syncs of a batch share the device's flushes.
const syncsAtOnce = 8

// newHeader returns a header under a generation, and the start of a stored file
// that holds it.
func newHeader(k Keys, generation keys.ID) (Header, []byte, error) {
	h := Header{Cipher: k.Cipher(), Volume: k.Volume(), Generation: generation}
	_, _ = rand.Read(h.File[:]) // never fails
	key, ok := k.Key(generation)
	if !ok {
		return h, nil, fmt.Errorf("%w, %s", ErrMissingGeneration, generation)
	}
	defer clear(key)
	one, err := h.marshal(key)
	if err != nil {
		return h, nil, err
	}
	start := make([]byte, HeaderSize)
	copy(start, one)
	copy(start[secondCopy:], one)
	return h, start, nil
}

// MakeSpares gives each of some empty backing files a durable header under the
// generation. A header names no path, so each can become any new file, whose
// first write then waits for no sync. After an error, none may be used.
func MakeSpares(files []Backing, k Keys, generation keys.ID) error {
	for _, b := range files {
		_, start, err := newHeader(k, generation)
		if err != nil {
			return err
		}
		if _, err := b.WriteAt(start, 0); err != nil {
			return err
		}
	}
	// With all under way, the first sync's journal commit covers the others.
	for _, b := range files {
		b.StartWriteOut(0, HeaderSize)
	}
	var syncs errgroup.Group
	syncs.SetLimit(syncsAtOnce)
	for _, b := range files {
		syncs.Go(func() error { return b.Sync(true) })
	}
	return syncs.Wait()
}

// Blank reports whether the file is empty, and durably so, header and all.
func (f *File) Blank() bool {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.cipher != nil && f.tail == tailClean && f.Size() == 0
}

// WasSpare tells the File that MakeSpares made its backing file, which has never
// held data; or that an earlier File of it was Blank when it was closed.
func (f *File) WasSpare() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.syncs.mu.Lock()
	defer f.syncs.mu.Unlock()
	if f.cipher != nil && f.size.Load() == 0 && f.tail == tailUnchecked {
		f.tail, f.syncs.newName = tailClean, true
	}
}

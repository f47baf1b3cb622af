package keys

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"syscall"
)

// RescuedSuffix ends the name of the copy that Rescue leaves beside a keyring.
const RescuedSuffix = ".rescued"

// Parse is Load for a file that has been read already.
func Parse(path string, data []byte) (*Keyring, error) { return parse(path, bytes.Clone(data)) }

// Peek is Load without the sync that makes the keyring safe to write files
// under. It never waits for the disk to write.
func Peek(path string) (*Keyring, error) {
	data, err := readFile(path)
	if err != nil {
		return nil, err
	}
	return parse(path, data)
}

// Bytes returns the keyring's file, in which every key is sealed.
func (k *Keyring) Bytes() []byte { return bytes.Clone(k.data) }

// Equal reports whether two keyrings differ at most in the layout of their text.
func (k *Keyring) Equal(other *Keyring) bool { return bytes.Equal(k.doc.Checksum, other.doc.Checksum) }

// Rescue durably writes the keyring to path plus RescuedSuffix. Another file of
// that name is renamed, since it may hold the last copy of a generation. Only
// one process may rescue a keyring at a time.
func (k *Keyring) Rescue(path string) error {
	file := &lockedFile{path: path + RescuedSuffix}
	info, err := os.Lstat(file.path)
	if errors.Is(err, fs.ErrNotExist) {
		return file.replace(k.data)
	} else if err != nil {
		return err
	}
	if earlier, err := Peek(file.path); err == nil && info.Mode().IsRegular() && earlier.Equal(k) {
		return file.syncName()
	}
	if err := os.Rename(file.path, file.path+"-"+newID().String()[:16]); err != nil {
		return err
	}
	return file.replace(k.data)
}

// DropRescued removes the copy that Rescue left, if it is the same as the
// keyring. It would otherwise undo any later revocation.
func (k *Keyring) DropRescued() error {
	rescued, err := Peek(k.path + RescuedSuffix)
	if err != nil || !rescued.Equal(k) {
		return nil
	}
	own, ownErr := os.Stat(k.path)
	copied, copyErr := os.Stat(rescued.path)
	if err := errors.Join(ownErr, copyErr); err != nil || os.SameFile(own, copied) {
		return err // the keyring may be a link to it
	}
	// It may have been put back with cp, which does not sync.
	f, err := os.OpenFile(k.path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	if err := errors.Join(f.Sync(), f.Close(), syncDirectoryOf(k.path)); err != nil {
		return err
	}
	return os.Remove(rescued.path)
}

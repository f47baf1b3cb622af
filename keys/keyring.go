package keys

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/tdefs/tdefs/blockcipher"
	"github.com/tdefs/tdefs/internal/failure"
)

// Keyring is a keyring file as it was when read. It is immutable. Its checksum
// has been verified, but nothing in it is authentic until it is unlocked.
type Keyring struct {
	path string
	data []byte // the file
	body []byte // what the MAC covers
	doc  *document
}

// Slot describes one way to unlock a keyring.
type Slot struct {
	Name    string    `json:"name"`
	Type    string    `json:"type"`
	Created time.Time `json:"created"`
	// Fingerprint identifies the slot's key pair, which is new after a change.
	Fingerprint ID `json:"fingerprint"`
}

// Generation describes one master key. One that is not current is retired: it
// still decrypts, but no new file uses it.
type Generation struct {
	ID      ID        `json:"id"`
	Created time.Time `json:"created"`
	Current bool      `json:"current"`
}

// Load reads the keyring at path.
func Load(path string) (*Keyring, error) {
	k, err := load(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrDamaged) {
		if _, none := os.Lstat(path + RescuedSuffix); none == nil {
			err = failure.WithHint(err, "the daemon left a copy in %s: put it back with 'tdefs key restore'", path+RescuedSuffix)
		}
	}
	return k, err
}

func load(path string) (*Keyring, error) {
	data, err := readFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, failure.WithHint(fmt.Errorf("no keyring: %w", err),
			"if it is kept elsewhere, name it with --keyring; if it is lost, use 'tdefs key restore'")
	} else if err != nil {
		return nil, fmt.Errorf("cannot read the keyring: %w", err)
	}
	// An update may be, or have been killed, between its rename and its sync. No
	// file must be written under a generation that a power cut can still take
	// away. Read-only media refuse the sync, and need none.
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		_ = syncDirectoryOf(resolved)
	}
	return parse(path, data)
}

// readFile reads no more than it takes to see that a file is past the limit.
func readFile(path string) ([]byte, error) {
	// Without O_NONBLOCK, a FIFO in the keyring's place would hang the open.
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close() //nolint:errcheck // only read
	if info, err := f.Stat(); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	return io.ReadAll(io.LimitReader(f, maxFileSize+1))
}

// Path returns the path that the keyring was read from.
func (k *Keyring) Path() string { return k.path }

// Volume returns the id of the volume.
func (k *Keyring) Volume() ID { return k.doc.Volume }

// Cipher returns the volume's cipher.
func (k *Keyring) Cipher() blockcipher.Algorithm { return k.doc.Cipher }

// Current returns the generation that new files use.
func (k *Keyring) Current() ID { return k.doc.Current }

// Slots returns the slots, in the order in which they were added.
func (k *Keyring) Slots() []Slot {
	slots := make([]Slot, len(k.doc.Slots))
	for i, s := range k.doc.Slots {
		sum := sha256.Sum256(s.PublicKey)
		slots[i] = Slot{Name: s.Name, Type: s.Type, Created: s.Created, Fingerprint: ID(sum[:])}
	}
	return slots
}

// Generations returns the generations, oldest first.
func (k *Keyring) Generations() []Generation { return k.doc.generations() }

func (d *document) generations() []Generation {
	generations := make([]Generation, len(d.Generations))
	for i, g := range d.Generations {
		generations[i] = Generation{ID: g.ID, Created: g.Created, Current: g.ID == d.Current}
	}
	return generations
}

// Save writes the keyring durably to a new file of mode 0600. It never
// overwrites: an older keyring may hold the last copy of a generation.
func (k *Keyring) Save(path string) error {
	if err := create(path, k.data); err != nil {
		return fmt.Errorf("cannot write the keyring: %w", err)
	}
	return nil
}

package keys

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/tdefs/tdefs/blockcipher"
)

// keySize is the length of every symmetric key in a keyring.
const keySize = 32

// Set holds the unlocked generations of a volume. It is safe for concurrent
// use, and changes only by Destroy. Neither fmt nor slog prints its keys.
type Set struct {
	volume  ID
	cipher  blockcipher.Algorithm
	current ID
	// A function, because fmt prints a map's contents even when it reaches
	// the Set through an unexported field and cannot call Format.
	keys func() map[ID][]byte
	mu   *sync.RWMutex // guards the map and its keys
}

// NewSet returns a Set with copies of the given 32-byte keys, one of which
// must belong to current.
func NewSet(volume ID, cipher blockcipher.Algorithm, current ID, generations map[ID][]byte) (*Set, error) {
	if !slices.Contains(blockcipher.Algorithms(), cipher) {
		return nil, fmt.Errorf("unknown cipher number %d", uint8(cipher))
	}
	if _, ok := generations[current]; !ok {
		return nil, fmt.Errorf("the current generation %s has no key", current)
	}
	keys := make(map[ID][]byte, len(generations))
	for id, key := range generations {
		if len(key) != keySize {
			return nil, fmt.Errorf("the key of generation %s has %d bytes, not %d", id, len(key), keySize)
		}
		keys[id] = bytes.Clone(key)
	}
	return &Set{volume, cipher, current, func() map[ID][]byte { return keys }, new(sync.RWMutex)}, nil
}

// Volume returns the id of the volume.
func (s *Set) Volume() ID { return s.volume }

// Cipher returns the volume's cipher.
func (s *Set) Cipher() blockcipher.Algorithm { return s.cipher }

// Current returns the generation that new files use.
func (s *Set) Current() ID { return s.current }

// Key returns a copy of a generation's key, and whether the Set has it.
func (s *Set) Key(generation ID) ([]byte, bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	key, ok := s.keys()[generation]
	return bytes.Clone(key), ok
}

// Destroy overwrites the keys of the given generations, which the Set lacks from
// then on. A Set that has lost its current generation is of no further use.
func (s *Set) Destroy(generations ...ID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range generations {
		clear(s.keys()[id])
		delete(s.keys(), id)
	}
}

// Generations returns the ids of all generations, sorted.
func (s *Set) Generations() []ID {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.generations()
}

func (s *Set) generations() []ID {
	return slices.SortedFunc(maps.Keys(s.keys()), func(a, b ID) int { return bytes.Compare(a[:], b[:]) })
}

// Format describes the Set without its keys, whatever the verb.
func (s Set) Format(f fmt.State, _ rune) {
	_, _ = io.WriteString(f, "keys of volume "+s.volume.String())
}

// LogValue describes the Set without its keys.
func (s Set) LogValue() slog.Value { return slog.StringValue(fmt.Sprint(s)) }

const (
	setEncoding   = 1
	idSize        = len(ID{})
	setHeaderSize = 2 + 2*idSize
	setEntrySize  = idSize + keySize
)

// MarshalBinary encodes the Set with its keys in the clear, to hand it to
// another process over a pipe or a socket. The result must never be stored.
func (s *Set) MarshalBinary() ([]byte, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	data := slices.Concat([]byte{setEncoding, byte(s.cipher)}, s.volume[:], s.current[:])
	data = slices.Grow(data, len(s.keys())*setEntrySize)
	for _, id := range s.generations() {
		data = append(append(data, id[:]...), s.keys()[id]...)
	}
	return data, nil
}

// UnmarshalBinary fills a new Set from the result of MarshalBinary.
func (s *Set) UnmarshalBinary(data []byte) error {
	if len(data) < setHeaderSize || data[0] != setEncoding || (len(data)-setHeaderSize)%setEntrySize != 0 {
		return errors.New("malformed key set")
	}
	generations := make(map[ID][]byte)
	for entry := range slices.Chunk(data[setHeaderSize:], setEntrySize) {
		generations[ID(entry)] = entry[idSize:]
	}
	set, err := NewSet(ID(data[2:]), blockcipher.Algorithm(data[1]), ID(data[2+idSize:]), generations)
	if err != nil {
		return fmt.Errorf("malformed key set: %w", err)
	}
	*s = *set
	return nil
}

package keys

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tdefs/tdefs/blockcipher"
)

const (
	formatName    = "tdefs-keyring"
	formatVersion = 1

	maxFileSize    = 1 << 20
	maxSlots       = 32
	maxGenerations = 1024
)

// document is keyring.json.
type document struct {
	envelope
	Volume      ID                    `json:"volume"`
	Cipher      blockcipher.Algorithm `json:"cipher"`
	Current     ID                    `json:"current"`
	Generations []generation          `json:"generations"`
	Slots       []slot                `json:"slots"`
	MAC         []byte                `json:"mac"`
	Checksum    []byte                `json:"checksum"`
}

// envelope is the part of the document that every version will share.
type envelope struct {
	Format   string   `json:"format"`
	Version  int      `json:"version"`
	Requires []string `json:"requires"`
}

type generation struct {
	ID        ID        `json:"id"`
	Created   time.Time `json:"created"`
	SealedKey []byte    `json:"sealed_key"`
}

func now() time.Time { return time.Now().UTC().Truncate(time.Second) }

func (d *document) clone() *document {
	c := *d
	c.Generations, c.Slots = slices.Clone(d.Generations), slices.Clone(d.Slots)
	return &c
}

func (d *document) slotIndex(name string) int {
	return slices.IndexFunc(d.Slots, func(s slot) bool { return s.Name == name })
}

// validate checks all that can be checked without a secret, so that no work is
// done on behalf of a keyring that is past a limit.
func (d *document) validate() error {
	if !slices.Contains(blockcipher.Algorithms(), d.Cipher) {
		return errors.New("it names no cipher")
	}
	if len(d.Generations) > maxGenerations {
		return fmt.Errorf("%d generations, and the limit is %d", len(d.Generations), maxGenerations)
	}
	seen := make(map[ID]bool)
	for _, g := range d.Generations {
		if seen[g.ID] {
			return fmt.Errorf("generation %s is listed twice", g.ID)
		}
		seen[g.ID] = true
	}
	if !seen[d.Current] {
		return fmt.Errorf("the current generation %s is not listed", d.Current)
	}
	if len(d.Slots) == 0 || len(d.Slots) > maxSlots {
		return fmt.Errorf("%d slots, and the limits are 1 and %d", len(d.Slots), maxSlots)
	}
	var work uint64
	for i, s := range d.Slots {
		if err := checkSlotName(s.Name); err != nil {
			return err
		}
		if d.slotIndex(s.Name) != i {
			return fmt.Errorf("slot %q is listed twice", s.Name)
		}
		params, err := s.parameters()
		if err != nil {
			return fmt.Errorf("slot %q: %w", s.Name, err)
		}
		if s.Type == typePassphrase {
			work += params.Argon2id.work()
		}
	}
	// A wrong passphrase is tried on every slot, so the sum needs a limit too.
	if work > maxArgon2Work {
		return fmt.Errorf("its slots ask for %d KiB of Argon2 passes in all, and the limit is %d", work, maxArgon2Work)
	}
	return nil
}

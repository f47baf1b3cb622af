package status

import (
	"context"
	"slices"
	"time"

	"github.com/tdefs/tdefs/internal/cryptfile"
	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/keys"
)

// GenerationState is where a generation stands in the keyring.
type GenerationState string

// The states of a generation.
const (
	Current GenerationState = "current"
	Retired GenerationState = "retired"
	Missing GenerationState = "missing" // files use it, but the keyring lacks it
	Unknown GenerationState = "unknown" // there is no keyring to ask
)

// Generation is one master key and what is encrypted under it.
type Generation struct {
	ID      keys.ID         `json:"id"`
	State   GenerationState `json:"state"`
	Created time.Time       `json:"created,omitzero"`
	*Usage                  // nil unless the files were counted
}

// Usage counts regular files, once however many links they have, and their
// sizes in the clear.
type Usage struct {
	Files int64 `json:"files"`
	Bytes int64 `json:"bytes"`
}

// Total is the usage of the whole volume.
type Total struct {
	Usage
	// Headerless files have never held data, and so have no generation.
	Headerless int64 `json:"headerless_files"`
	Unreadable int64 `json:"unreadable_files"`
}

type inode struct{ device, number uint64 }

func (r *Report) count(s *store.Store) error {
	r.Total = &Total{}
	for i := range r.Generations {
		r.Generations[i].Usage = &Usage{}
	}
	linked := map[inode]bool{}
	err := store.HeaderScan{}.Run(context.Background(), s.Data(), func(e *store.Scanned) error {
		if !e.IsRegular() {
			r.Total.Unreadable++
			return nil
		}
		if e.Stat.Nlink > 1 {
			id := inode{e.Stat.Dev, e.Stat.Ino}
			if linked[id] {
				return nil
			}
			linked[id] = true
		}
		r.countFile(e)
		return nil
	})
	if r.Total.Unreadable > 0 {
		r.warn("files that are damaged, foreign or closed to this user: %d; 'tdefs check' names them", r.Total.Unreadable)
	}
	for _, g := range r.Generations {
		if g.State == Missing {
			r.warn("the keyring lacks generation %s, so its files cannot be read; restore a keyring that has it", g.ID)
		}
	}
	return err
}

func (r *Report) countFile(e *store.Scanned) {
	file := e.Report
	r.Total.add(cryptfile.PlainSize(e.Stat.Size))
	switch {
	case e.Err != nil && e.Stat.Size > 0, file.Err != nil, file.HasHeader && r.Volume != keys.ID{} && file.Header.Volume != r.Volume:
		r.Total.Unreadable++
	case !file.HasHeader:
		r.Total.Headerless++
	default:
		r.generation(file.Header.Generation).add(cryptfile.PlainSize(e.Stat.Size))
		if r.Cipher == 0 {
			r.setCipher(file.Header.Cipher)
		}
	}
}

func (r *Report) generation(id keys.ID) *Usage {
	if i := slices.IndexFunc(r.Generations, func(g Generation) bool { return g.ID == id }); i >= 0 {
		return r.Generations[i].Usage
	}
	g := Generation{ID: id, State: Missing, Usage: &Usage{}}
	if r.Keyring == "" {
		g.State = Unknown
	}
	r.Generations = append(r.Generations, g)
	return g.Usage
}

func (u *Usage) add(size int64) {
	u.Files++
	u.Bytes += size
}

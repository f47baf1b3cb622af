package metrics

import (
	"time"

	"github.com/tdefs/tdefs/internal/disk"
	"github.com/tdefs/tdefs/internal/lease"
)

// Volume is the state of a mount's store and keys. What is not known is zero or
// nil, and is left out of the page.
type Volume struct {
	Space        disk.Space
	KeyringOK    bool
	KeyCreated   time.Time // of the current generation
	RetiredFiles *int64
	Direct       *lease.Stats
}

func (r *Registry) printVolume(p *page) {
	r.printRestarts(p)
	if r.Volume == nil {
		return
	}
	v := r.Volume()
	if v.Space.Bytes > 0 {
		p.single("tdefs_store_size_bytes", "gauge", "Size of the store's file system.", v.Space.Bytes)
		p.single("tdefs_store_free_bytes", "gauge", "Free space on the store's file system, without root's reserve.", v.Space.FreeBytes)
	}
	if v.Space.Inodes > 0 {
		p.single("tdefs_store_inodes", "gauge", "Inodes of the store's file system.", v.Space.Inodes)
		p.single("tdefs_store_free_inodes", "gauge", "Free inodes on the store's file system.", v.Space.FreeInodes)
	}
	var keyringOK int64
	if v.KeyringOK {
		keyringOK = 1
	}
	p.single("tdefs_keyring_ok", "gauge", "Whether the keyring is present and whole.", keyringOK)
	if !v.KeyCreated.IsZero() {
		p.single("tdefs_key_age_seconds", "gauge", "Time since the current key generation was made.", int64(time.Since(v.KeyCreated).Seconds()))
	}
	if v.Direct != nil {
		printDirect(p, *v.Direct)
	}
	if v.RetiredFiles != nil {
		p.single("tdefs_retired_files", "gauge", "Files under a retired key generation, at the last count.", *v.RetiredFiles)
	}
}

// Removals counts the requests that may have taken a file's last name away.
func (r *Registry) Removals() (n uint64) {
	for _, op := range []operation{opUnlink, opRename} {
		for i := range r.operations[op].buckets {
			n += r.operations[op].buckets[i].Load()
		}
	}
	return n
}

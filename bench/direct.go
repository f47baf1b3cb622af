package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/tdefs/tdefs/internal/dev/fusemount"
)

const libraryName = "libtdefs.so"

// preload copies the library that lies beside c's binary to where PostgreSQL's
// user can read it, and makes the site's workload use it.
func (l *lab) preload(c contender, s *site, end *cleanups) error {
	library, err := os.ReadFile(filepath.Join(filepath.Dir(l.binaryOf(c)), libraryName))
	if err != nil {
		return fmt.Errorf("the direct path needs the library beside tdefs, as scripts/build.sh leaves it: %w", err)
	}
	dir, err := scratch(l.work, "library")
	if err != nil {
		return err
	}
	path := filepath.Join(dir, libraryName)
	s.env = []string{"LD_PRELOAD=" + path}
	l.direct.add(c, s, end)
	return os.WriteFile(path, library, 0o644)
}

func (l *lab) binaryOf(c contender) string { return cmp.Or(c.binary, l.binary) }

// directSites holds the mounted sites that use the direct path.
type directSites struct {
	mu    sync.Mutex
	owner map[*site]string
}

func (d *directSites) add(c contender, s *site, end *cleanups) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.owner == nil {
		d.owner = map[*site]string{}
	}
	d.owner[s] = c.name
	end.add(func() error {
		d.mu.Lock()
		defer d.mu.Unlock()
		delete(d.owner, s)
		return nil
	})
}

// bytes returns how much has gone direct on c's sites so far.
func (d *directSites) bytes(c contender) (total int64, _ error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for s, owner := range d.owner {
		if owner != c.name {
			continue
		}
		daemon, err := fusemount.Status(s.binary, s.dir)
		if err != nil {
			return 0, err
		}
		total += daemon.DirectBytes()
	}
	return total, nil
}

package audit

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// checkTree checks the data directory and every way out of it.
func (a *auditor) checkTree() {
	a.checkPlace(place{"data_directory", "the data directory", a.Dir,
		"stop the cluster, bring it into a store with tdefs import, and mount the store in its place"})
	wal := filepath.Join(a.Dir, "pg_wal")
	a.checkPlace(place{"pg_wal", "the WAL", wal,
		"stop the cluster, move the WAL's directory onto a tdefs mount, and point the link pg_wal at it"})

	roots := []string{a.Dir, wal}
	tablespaces, err := os.ReadDir(filepath.Join(a.Dir, "pg_tblspc"))
	if err != nil {
		a.add(Finding{Warning, "tablespace", "", fmt.Sprintf("cannot list the tablespaces: %v", err), "run as root or as the cluster's owner"})
	}
	for _, tablespace := range tablespaces {
		link := filepath.Join(a.Dir, "pg_tblspc", tablespace.Name())
		a.checkPlace(place{"tablespace", "tablespace " + tablespace.Name(), link,
			fmt.Sprintf("stop the cluster, move the tablespace's directory onto a tdefs mount, and point the link pg_tblspc/%s at it", tablespace.Name())})
		roots = append(roots, link)
	}

	w := walker{auditor: a, reported: roots, seen: map[string]bool{}}
	for _, root := range roots {
		w.walk(root)
	}
}

// walker looks for the links and mounts that administrators add by hand, such
// as one that sends base/pgsql_tmp to a faster disk.
type walker struct {
	*auditor
	reported []string        // places that have a check of their own
	seen     map[string]bool // directories, because links can form a loop
}

func (w *walker) walk(path string) {
	dir, err := resolve(path)
	if err != nil || w.seen[dir] {
		return // checkPlace has reported the error
	}
	w.seen[dir] = true
	entries, err := os.ReadDir(dir)
	// A running server removes directories, and lost+found is root's.
	if err != nil && !errors.Is(err, fs.ErrNotExist) && filepath.Base(dir) != "lost+found" {
		w.add(Finding{Warning, "link", dir, fmt.Sprintf("cannot look for links: %v", err), "make it readable, and audit again"})
	}
	for _, entry := range entries {
		child := filepath.Join(dir, entry.Name())
		isDir := entry.IsDir()
		switch {
		case slices.Contains(w.reported, child):
			continue
		case entry.Type() == fs.ModeSymlink:
			info, err := os.Stat(child)
			isDir = err == nil && info.IsDir()
			// Files at the top are configuration and certificates, not rows.
			if isDir || dir != w.Dir {
				w.checkPlace(place{"link", "the target of the link " + child, child,
					"stop the cluster, and replace the link with what it points to"})
			}
		case isDir && w.isMountPoint(child):
			w.checkPlace(place{"link", "a mount inside the cluster", child,
				"stop the cluster, move the mount's contents onto a tdefs mount, and unmount it"})
		}
		if isDir {
			w.walk(child)
		}
	}
}

func (a *auditor) isMountPoint(dir string) bool {
	_, ok := a.mounts.At(dir)
	return ok
}

package backup

import (
	"context"
	"fmt"
	"path"
	"path/filepath"
	"strings"

	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/postgres"
	"github.com/tdefs/tdefs/internal/store"
)

// TakeOnTrust lets Restore take a backup of tdefs-basebackup, by making up a
// manifest from the files that are there. Nothing can tell whether that is all.
func (b *Backup) TakeOnTrust(ctx context.Context) error {
	switch {
	case !b.FromScript():
		return failure.New(failure.Usage, "%s is not a finished backup of tdefs-basebackup", b.path).WithHint("leave --unverified out")
	case !b.has(storeDir(0)):
		return failure.New(failure.Failed, "%s has no directory %s", b.path, storeDir(0)).
			WithHint("make it, with mode 700, and unpack store.tar into it with 'tar -xp --numeric-owner'")
	}
	top, err := b.root.Open(".")
	if err != nil {
		return err
	}
	defer top.Close() //nolint:errcheck // only read
	m := &manifest{header: header{Volumes: []Volume{{Store: Name(filepath.Join(b.path, storeDir(0)))}}}}
	var clusters []string
	err = walk(ctx, top, "", func(found *store.Entry) (err error) {
		e := newEntry(found.Path, &found.Stat)
		switch e.Type {
		case symlink:
			e.Target, err = readLink(found)
		case regular:
			err = hashEntry(ctx, found, e)
		}
		if name, ok := strings.CutPrefix(found.Path, storeDir(0)+"/"+store.DataName); ok && strings.HasSuffix(name, "/"+postgres.ControlFile) {
			clusters = append(clusters, path.Join(".", strings.TrimSuffix(name, postgres.ControlFile)))
		}
		m.entries = append(m.entries, e)
		return err
	})
	if err != nil {
		return err
	}
	if len(clusters) != 1 {
		return failure.WithHint(fmt.Errorf("%s holds %d data directories, and does not say which was backed up", b.path, len(clusters)),
			"copy its store back, mount that, and put backup_label, tablespace_map and an empty recovery.signal into the data directory")
	}
	m.DataDir = Name(clusters[0])
	b.manifest, b.fault, b.unverified = m, nil, true
	return nil
}

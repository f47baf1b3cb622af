package torture

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

const sectorSize = 512

// tearWAL does what a loop device never does and a real disk may. PostgreSQL
// writes its last WAL page again at every commit, so a torn write hits a page
// that holds earlier, acknowledged commits. This makes one such commit, lets
// the page be rewritten, and then puts some sectors back as they were.
func (t *trial) tearWAL() error {
	pg, ok := t.db.(*postgres)
	if !ok {
		return fmt.Errorf("%s has no WAL page to tear", t.Engine)
	}
	// No data page may be written after the WAL that is about to be lost.
	if err := pg.Stop(); err != nil {
		return err
	}
	if err := pg.Start("shared_buffers=16MB", "bgwriter_lru_maxpages=0", "autovacuum=off"); err != nil {
		return err
	}
	// The first commit logs whole pages. The second then starts a segment, so
	// that it and the rewrite share their first 4 KiB.
	first, second := t.ledger.nextID(), t.ledger.nextID()
	out, err := pg.SQL(pg.commit(first) + "SELECT pg_switch_wal();" + pg.commit(second) +
		"SELECT pg_walfile_name(pg_current_wal_lsn());")
	if err != nil {
		return err
	}
	t.ledger.setClosed(false)
	t.ledger.record(first)
	t.ledger.record(second)

	segment := t.rig.backing(filepath.Join("pg", "pg_wal", out[strings.LastIndexByte(out, '\n')+1:]))
	before, err := os.ReadFile(segment)
	if err != nil {
		return err
	}
	// The write being torn: a commit of several sectors that changes no table.
	if _, err := pg.SQL("SELECT pg_logical_emit_message(true, 'torture', repeat('x', 2000))"); err != nil {
		return err
	}
	if err := errors.Join(pg.halt(), t.rig.daemon.kill()); err != nil {
		return err
	}
	if err := t.tear(segment, before); err != nil {
		return err
	}
	return t.rig.up()
}

// tear returns some, but not all, of a file's changed sectors to their old contents.
func (t *trial) tear(path string, before []byte) error {
	after, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var changed []int
	for at := 0; at+sectorSize <= min(len(before), len(after)); at += sectorSize {
		if !bytes.Equal(before[at:at+sectorSize], after[at:at+sectorSize]) {
			changed = append(changed, at)
		}
	}
	if len(changed) < 2 {
		return fmt.Errorf("cannot tear a write that changed %d sectors of %s", len(changed), path)
	}
	t.random.Shuffle(len(changed), func(i, j int) { changed[i], changed[j] = changed[j], changed[i] })
	for _, at := range changed[:1+t.random.IntN(len(changed)-1)] {
		copy(after[at:at+sectorSize], before[at:])
	}
	if err := os.WriteFile(path, after, 0o600); err != nil {
		return err
	}
	return t.rig.sync()
}

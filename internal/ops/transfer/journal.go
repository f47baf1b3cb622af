package transfer

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/failure"
)

const (
	journalVersion = 1
	// maxJournalLine is far more than a directory's path takes.
	maxJournalLine = 1 << 20
)

// A journal is the first line of the journal file. It is written before the
// destination changes, and says whose data the destination holds.
type journal struct {
	Version int    `json:"version"`
	Volume  string `json:"volume"`
	Source  origin `json:"source"`
	Move    bool   `json:"move"`
}

// A dirRecord is one of the lines that follow in the journal of a move.
// Deleting a file changes its directory's times, so they are saved first.
type dirRecord struct {
	Path  []byte `json:"path"` // a JSON string could not hold every name
	Attrs attrs  `json:"attrs"`
}

// An origin recognises a directory after a reboot, when device numbers may
// have changed. The path would not do: if the source's file system is not
// mounted, it names an empty directory, which looks like a finished move.
type origin struct {
	Path  string `json:"path"`
	Inode uint64 `json:"inode"`
	Born  int64  `json:"born"` // in nanoseconds; 0 if the file system does not say
}

func originOf(d *dir) (origin, error) {
	var st unix.Statx_t
	if err := unix.Statx(d.fd, ".", 0, unix.STATX_INO|unix.STATX_BTIME, &st); err != nil {
		return origin{}, d.wrap("stat", ".", err)
	}
	// Through runes, as JSON would do it, so that a path that is not UTF-8 equals its record.
	o := origin{Path: string([]rune(d.path)), Inode: st.Ino}
	if st.Mask&unix.STATX_BTIME != 0 {
		o.Born = st.Btime.Sec*1e9 + int64(st.Btime.Nsec)
	}
	return o, nil
}

func (o origin) is(other origin) bool {
	return o.Inode == other.Inode && o.Born == other.Born && (o.Born != 0 || o.Path == other.Path)
}

// writeJournal puts a whole, durable journal in place, or none.
func (t *transfer) writeJournal(j journal) error {
	const draft = "journal"
	w := t.work
	f, err := w.staging.openFile(draft, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL)
	if err != nil {
		return err
	}
	defer release(f) // synced before it counts
	buffer := bufio.NewWriter(f)
	lines := json.NewEncoder(buffer)
	j.Version = journalVersion
	if err := lines.Encode(j); err != nil {
		return err
	}
	if j.Move {
		record := func(e entry) error { return lines.Encode(dirRecord{[]byte(e.path), attrsOf(e.stat)}) }
		root, err := t.from.root.stat(".")
		if err != nil {
			return err
		}
		if err := t.from.walk(nil, record); err != nil {
			return err
		}
		if err := record(entry{path: ".", stat: root}); err != nil {
			return err
		}
	}
	if err := buffer.Flush(); err != nil {
		return err
	}
	if err := f.Sync(); err != nil {
		return err
	}
	t.step("journal drafted")
	if err := unix.Renameat(w.staging.fd, draft, w.home.fd, w.name); err != nil {
		return w.home.wrap("create", w.name, err)
	}
	if err := w.home.sync(); err != nil {
		return err
	}
	t.step("journal written")
	return nil
}

// readJournal returns nil if there is no journal. It calls visit for each
// saved directory, children before their parent and the root last.
func (w *workspace) readJournal(visit func(path string, a attrs) error) (*journal, error) {
	st, err := w.home.lookUp(w.name)
	if err != nil || st == nil {
		return nil, err
	}
	path := w.home.pathOf(w.name)
	if typeOf(st) != unix.S_IFREG {
		return nil, unreadableJournal(path, fs.ErrInvalid)
	}
	f, err := w.home.openFile(w.name, unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer release(f)
	if err := unix.Fstat(int(f.Fd()), st); err != nil {
		return nil, w.home.wrap("stat", w.name, err)
	}
	if err := checkPrivate(path, st); err != nil {
		return nil, err
	}

	lines := bufio.NewScanner(f)
	lines.Buffer(nil, maxJournalLine)
	var j journal
	if !lines.Scan() {
		return nil, unreadableJournal(path, errors.Join(lines.Err(), io.ErrUnexpectedEOF))
	}
	if err := json.Unmarshal(lines.Bytes(), &j); err != nil {
		return nil, unreadableJournal(path, err)
	}
	if j.Version != journalVersion {
		return nil, failure.New(failure.Failed, "%s is a journal of version %d, not %d", path, j.Version, journalVersion).
			WithHint("finish the work with the version of tdefs that began it")
	}
	whole := !j.Move
	for lines.Scan() {
		var record dirRecord
		if err := json.Unmarshal(lines.Bytes(), &record); err != nil {
			return nil, unreadableJournal(path, err)
		}
		dirPath := string(record.Path)
		if !filepath.IsLocal(dirPath) || filepath.Clean(dirPath) != dirPath {
			return nil, unreadableJournal(path, fmt.Errorf("%q is not a path in the tree", dirPath))
		}
		whole = dirPath == "."
		if visit != nil {
			if err := visit(dirPath, record.Attrs); err != nil {
				return nil, err
			}
		}
	}
	if err := lines.Err(); err != nil {
		return nil, unreadableJournal(path, err)
	}
	if !whole {
		return nil, unreadableJournal(path, io.ErrUnexpectedEOF)
	}
	return &j, nil
}

func unreadableJournal(path string, cause error) error {
	return failure.New(failure.Failed, "%s is not a journal that tdefs wrote: %w", path, cause).
		WithHint("see \"If a resume is refused\" in docs/moving.md")
}

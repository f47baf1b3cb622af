package backup

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/url"
	"path"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/daemon/attest"
	"github.com/tdefs/tdefs/keys"
)

const (
	manifestName   = "manifest"
	unfinishedName = "manifest.partial" // there from the start of Create until it becomes the manifest
	manifestFormat = 1

	// maxEntries bounds the memory that a manifest takes, and maxLine one line of it.
	maxEntries = 10_000_000
	maxLine    = 1 << 20
)

var errNewerFormat = errors.New("a later release of tdefs wrote it")

// A manifest is stored as lines of JSON: its header, each entry, the seal, and a checksum.
type manifest struct {
	header
	entries []*entry // each directory before its contents
	seal    attest.Seal
	sealed  digest // of the lines before the seal
}

type header struct {
	Format  int       `json:"tdefs_backup"`
	Created time.Time `json:"created"`
	Volumes []Volume  `json:"volumes"`
	// Cluster is the volume that holds the data directory, and DataDir the path in it.
	Cluster int  `json:"cluster_volume"`
	DataDir Name `json:"data_directory"`
	Entries int  `json:"entries"`
}

// A Volume is one of the stores in a backup, and where it came from.
type Volume struct {
	ID         keys.ID `json:"id"`
	Store      Name    `json:"store"`
	MountPoint Name    `json:"mount_point,omitempty"`
}

// storeDir returns the directory of a backup that holds its volume i.
func storeDir(i int) string {
	if i == 0 {
		return "store"
	}
	return fmt.Sprintf("store-%d", i+1)
}

type fileType string

const (
	regular   fileType = "file"
	directory fileType = "directory"
	symlink   fileType = "symlink"
	special   fileType = "special file" // a socket, a FIFO or a device; no backup holds one
)

func typeOf(st *unix.Stat_t) fileType {
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		return regular
	case unix.S_IFDIR:
		return directory
	case unix.S_IFLNK:
		return symlink
	}
	return special
}

// An entry describes one name in a backup.
type entry struct {
	Path     Name     `json:"path"` // from the top of the backup
	Type     fileType `json:"type"`
	Mode     uint32   `json:"mode"`
	UID      uint32   `json:"uid"`
	GID      uint32   `json:"gid"`
	Modified int64    `json:"mtime_ns"`
	Size     int64    `json:"size,omitzero"`
	SHA256   digest   `json:"sha256,omitzero"`
	Target   Name     `json:"target,omitempty"`
	// SameAs is an earlier name of the same file. Links between backups are not recorded.
	SameAs Name `json:"same_as,omitempty"`
}

func newEntry(name string, st *unix.Stat_t) *entry {
	return &entry{Path: Name(name), Type: typeOf(st), Mode: st.Mode &^ unix.S_IFMT, UID: st.Uid, GID: st.Gid, Modified: st.Mtim.Nano()}
}

// A Name is a path, which may hold any bytes. JSON holds only Unicode, so there
// it is escaped as in a URL.
type Name string

// MarshalText escapes the name.
func (n Name) MarshalText() ([]byte, error) {
	return []byte(strings.ReplaceAll(url.PathEscape(string(n)), "%2F", "/")), nil
}

// UnmarshalText reverses MarshalText.
func (n *Name) UnmarshalText(text []byte) error {
	name, err := url.PathUnescape(string(text))
	*n = Name(name)
	return err
}

// local reports whether the name is clean and stays beneath where it starts.
func (n Name) local() bool { return filepath.IsLocal(string(n)) && path.Clean(string(n)) == string(n) }

type digest [sha256.Size]byte

func (d digest) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, d[:]), nil }

func (d *digest) UnmarshalText(text []byte) error {
	raw, err := hex.AppendDecode(nil, text)
	if err != nil || len(raw) != len(d) {
		return errors.New("a SHA-256 must be 64 hex digits")
	}
	*d = digest(raw)
	return nil
}

type checksumLine struct {
	SHA256 digest `json:"manifest_sha256"`
}

// write stores the manifest, with the seal that seal makes for it.
func (m *manifest) write(w io.Writer, seal func(digest) (attest.Seal, error)) (err error) {
	m.Format, m.Entries = manifestFormat, len(m.entries)
	buffered, hash := bufio.NewWriter(w), sha256.New()
	lines := json.NewEncoder(io.MultiWriter(buffered, hash))
	if err := lines.Encode(m.header); err != nil {
		return err
	}
	for _, e := range m.entries {
		if err := lines.Encode(e); err != nil {
			return err
		}
	}
	m.sealed = digest(hash.Sum(nil))
	if m.seal, err = seal(m.sealed); err != nil {
		return err
	}
	if err := lines.Encode(m.seal); err != nil {
		return err
	}
	return errors.Join(lines.Encode(checksumLine{digest(hash.Sum(nil))}), buffered.Flush())
}

var errChecksum = errors.New("its checksum is wrong")

// parseManifest reverses write. With errChecksum it returns the manifest too,
// which can still tell what else has changed.
func parseManifest(r io.Reader) (*manifest, error) {
	m, in := &manifest{}, &lineReader{in: bufio.NewReaderSize(r, maxLine), hash: sha256.New()}
	// A later format may give the other fields other types.
	if err := readLine(in, &m.header); m.Format > manifestFormat {
		return nil, errNewerFormat
	} else if err != nil {
		return nil, err
	}
	if m.Format != manifestFormat || m.Cluster < 0 || m.Cluster >= len(m.Volumes) || !m.DataDir.local() || m.Entries > maxEntries {
		return nil, errors.New("line 1 is not the header of a manifest")
	}
	for range m.Entries {
		e := new(entry)
		if err := readLine(in, e); err != nil {
			return nil, err
		}
		if !e.Path.local() || e.SameAs != "" && !e.SameAs.local() {
			return nil, fmt.Errorf("line %d names a path outside the backup", in.line)
		}
		m.entries = append(m.entries, e)
	}
	m.sealed = digest(in.hash.Sum(nil))
	if err := readLine(in, &m.seal); err != nil {
		return nil, err
	}
	want, err := json.Marshal(checksumLine{digest(in.hash.Sum(nil))})
	if err != nil {
		return nil, err
	}
	rest, err := io.ReadAll(io.LimitReader(in.in, maxLine))
	if err == nil && !bytes.Equal(rest, append(want, '\n')) {
		err = errChecksum
	}
	return m, err
}

type lineReader struct {
	in   *bufio.Reader
	hash hash.Hash // of the lines read so far
	line int
}

func readLine[Line header | entry | attest.Seal](r *lineReader, into *Line) error {
	r.line++
	text, err := r.in.ReadSlice('\n')
	switch {
	case errors.Is(err, io.EOF):
		return fmt.Errorf("it is cut short at line %d", r.line)
	case errors.Is(err, bufio.ErrBufferFull):
		return fmt.Errorf("line %d is longer than %d bytes", r.line, maxLine)
	case err == nil:
		r.hash.Write(text)
		err = json.Unmarshal(text, into)
	}
	if err != nil {
		return fmt.Errorf("line %d: %w", r.line, err)
	}
	return nil
}

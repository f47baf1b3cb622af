package postgres

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tdefs/tdefs/internal/failure"
)

// Names in a data directory that a backup or a recovery deals with.
const (
	LabelFile      = "backup_label"
	MapFile        = "tablespace_map"
	RecoverySignal = "recovery.signal"
	WALDir         = "pg_wal"
	TablespaceDir  = "pg_tblspc"
)

// DataDir returns the server's data directory, once it has made sure that a
// copy of that directory on this host would be a usable base backup.
func (s *Session) DataDir() (string, error) {
	row, err := s.query(5, `SELECT current_setting('server_version_num')::int >= 150000, pg_is_in_recovery(),
		current_setting('archive_mode'), current_setting('data_directory'), system_identifier FROM pg_control_system()`)
	if err != nil {
		return "", err
	}
	recent, standby, archiveMode, dir, id := row[0] == "t", row[1] == "t", row[2], row[3], row[4]
	switch {
	case !recent:
		return "", errors.New("a hot backup needs PostgreSQL 15 or later")
	case standby:
		return "", failure.WithHint(errors.New("the server is a standby, or still in recovery"), "take the backup on the primary")
	case archiveMode == "off":
		return "", failure.WithHint(errors.New("archive_mode is off, and the backup is useless without its WAL"), "set up tdefs-archive-wal first")
	}
	// A server on another host may well use the same path.
	const elsewhere = "run this as root on the server's host, and check PGHOST and PGPORT"
	control, err := readStart(filepath.Join(dir, ControlFile), 8)
	if err != nil {
		return "", failure.WithHint(fmt.Errorf("cannot read the server's data directory, %s: %w", dir, err), elsewhere)
	}
	if len(control) < 8 || strconv.FormatInt(int64(binary.NativeEndian.Uint64(control)), 10) != id || exists(filepath.Join(dir, "standby.signal")) {
		return "", failure.WithHint(fmt.Errorf("%s on this host is not the data directory of the server that answered", dir), elsewhere)
	}
	return dir, nil
}

// RepairsPages reports whether recovery replaces or discards every page of a
// relation that was written while it was being copied. That takes checksums.
// Without them, a change of hint bits or of the visibility map logs no page.
func (s *Session) RepairsPages() (bool, error) {
	row, err := s.query(1, "SELECT current_setting('data_checksums')")
	return err == nil && row[0] == "on", err
}

// StartBackup makes a checkpoint at once. Recovery can repair whatever changes
// under a copy that is made between this call and StopBackup.
func (s *Session) StartBackup() error {
	_, err := s.query(1, "SELECT pg_backup_start('tdefs backup', fast => true)")
	return err
}

// A BackupEnd is what the server says when a backup stops.
type BackupEnd struct {
	Label, Map string // the contents of LabelFile and MapFile
	LastWAL    string // the name of the last segment that a recovery needs
}

// StopBackup ends the backup, which is of no use until AwaitArchive has returned.
func (s *Session) StopBackup() (BackupEnd, error) {
	row, err := s.query(3, "SELECT labelfile, spcmapfile, pg_walfile_name(lsn - 1) FROM pg_backup_stop(wait_for_archive => false)")
	if err != nil {
		return BackupEnd{}, err
	}
	return BackupEnd{row[0], row[1], row[2]}, nil
}

// AwaitArchive returns once the cluster in dir has archived its WAL up to the
// given segment. pg_backup_stop can wait for that too, but looks only once a second.
func (s *Session) AwaitArchive(dir, segment string, warn func(string)) error {
	start, warnAfter := time.Now(), 30*time.Second
	for {
		if done, err := archived(filepath.Join(dir, WALDir), segment); done || err != nil {
			return err
		}
		// This fails if the server has stopped, or the session's context has ended.
		if _, err := s.query(1, "SELECT 'waiting for the archive'"); err != nil {
			return err
		}
		if time.Since(start) > warnAfter {
			warn(fmt.Sprintf("still waiting, after %s, for WAL segment %s to be archived; the server's log shows whether archive_command fails", warnAfter, segment))
			warnAfter *= 2
		}
		time.Sleep(min(time.Second, 5*time.Millisecond+time.Since(start)/20))
	}
}

func archived(walDir, segment string) (bool, error) {
	statusDir := filepath.Join(walDir, "archive_status")
	entries, err := os.ReadDir(statusDir)
	if err != nil {
		return false, err
	}
	for _, entry := range entries {
		if name, waiting := strings.CutSuffix(entry.Name(), ".ready"); waiting && name[:min(len(name), len(segment))] <= segment {
			return false, nil
		}
	}
	// A checkpoint removes a segment, and then its status, only once it is archived.
	_, err = os.Lstat(filepath.Join(walDir, segment))
	if errors.Is(err, fs.ErrNotExist) {
		return true, nil
	}
	return exists(filepath.Join(statusDir, segment+".done")), err
}

// DataPlaces returns the paths that a base backup of the cluster in dir must
// cover. Any of them may be a link or a mount point that leads elsewhere.
func DataPlaces(dir string) ([]string, error) {
	places := []string{dir, filepath.Join(dir, "base"), filepath.Join(dir, "global"), filepath.Join(dir, "pg_xact")}
	entries, err := os.ReadDir(filepath.Join(dir, TablespaceDir))
	for _, entry := range entries {
		places = append(places, filepath.Join(dir, TablespaceDir, entry.Name()))
	}
	return places, err
}

// What the server makes anew when it starts, or what would mislead a recovery.
var (
	emptiedDirs = []string{WALDir, "pg_dynshmem", "pg_notify", "pg_replslot", "pg_serial", "pg_snapshots", "pg_stat_tmp", "pg_subtrans"}
	runFiles    = []string{"postmaster.pid", "postmaster.opts", "backup_manifest", LabelFile, MapFile, RecoverySignal}
	scratch     = regexp.MustCompile(`(^|/)(base|PG_\d+_\d+)/pgsql_tmp$|(^|/)(global|\d+)/pg_internal\.init[.\d]*$`)
	relation    = regexp.MustCompile(`(^|/)(global|(base|PG_\d+_\d+)/\d+)/\d+(_fsm|_vm)?(\.\d+)?$`)
)

// LeftOut reports whether a base backup of the cluster in dataDir omits name.
// Both are clean paths from the same root.
func LeftOut(dataDir, name string) bool {
	parent := path.Dir(name)
	return parent == dataDir && slices.Contains(runFiles, path.Base(name)) ||
		parent != dataDir && path.Dir(parent) == dataDir && slices.Contains(emptiedDirs, path.Base(parent)) ||
		scratch.MatchString(name)
}

// IsRelation reports whether name is a file of a table or an index.
func IsRelation(name string) bool { return relation.MatchString(name) }

// A Tablespace is one line of MapFile.
type Tablespace struct{ OID, Location string }

// In MapFile, a backslash goes before each backslash and line end of a location.
var (
	mapLine     = regexp.MustCompile(`(?s)^(\d+) ((?:[^\\\r\n]|\\.)+)\n`)
	escapeMap   = strings.NewReplacer(`\`, `\\`, "\n", "\\\n", "\r", "\\\r")
	unescapeMap = strings.NewReplacer(`\\`, `\`, `\`, "")
)

// ParseMap reads the contents of MapFile.
func ParseMap(text string) (spaces []Tablespace, err error) {
	for text != "" {
		match := mapLine.FindStringSubmatch(text)
		if match == nil {
			return nil, fmt.Errorf("%s has a malformed line: %.60q", MapFile, text)
		}
		spaces = append(spaces, Tablespace{match[1], unescapeMap.Replace(match[2])})
		text = text[len(match[0]):]
	}
	return spaces, nil
}

// FormatMap reverses ParseMap.
func FormatMap(spaces []Tablespace) string {
	var text strings.Builder
	for _, space := range spaces {
		text.WriteString(space.OID + " " + escapeMap.Replace(space.Location) + "\n")
	}
	return text.String()
}

package audit

import (
	"bytes"
	"compress/gzip"
	"io"
	"maps"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/tdefs/tdefs/internal/disk"
	"github.com/tdefs/tdefs/internal/mount"
	"github.com/tdefs/tdefs/internal/postgres"
)

const oldArchiveFix = "move it onto a tdefs volume if a backup still needs it, or else delete it; deleted plaintext may remain on that disk"

// The search for a forgotten archive is bounded, so that an audit stays quick.
const (
	searchDepth    = 2
	maxSearchDirs  = 2000
	maxDirEntries  = 1000
	maxFilesPerDir = 8
)

// checkOldArchives looks for WAL that was archived before the cluster was
// encrypted: where its configuration says or once said, and near its volumes.
func (a *auditor) checkOldArchives() {
	report := func(dir string) {
		path, err := resolve(dir)
		if err == nil && !slices.ContainsFunc(a.findings, func(f Finding) bool { return f.Path == path }) {
			a.checkPlace(place{"old_archive", "an archive of earlier WAL", path, oldArchiveFix})
		}
	}
	for _, dir := range a.formerArchives() {
		// After pg_upgrade, the old WAL has another cluster's identifier.
		if holdsWAL(dir, func(start []byte) bool { return isWAL(start) || isCompressed(start) }) {
			report(dir)
		}
	}
	id := readStart(filepath.Join(a.Dir, postgres.ControlFile))
	if len(id) < systemIDSize {
		return // reported with the checksums
	}
	ours := func(start []byte) bool {
		return isWAL(start) && bytes.HasPrefix(start[systemIDOffset:], id[:systemIDSize])
	}
	for _, dir := range a.nearbyDirs() {
		if holdsWAL(dir, ours) {
			report(dir)
		}
	}
}

// formerArchives returns the directories named by any archive_command or
// restore_command in the configuration, even one that is overridden or
// commented out.
func (a *auditor) formerArchives() (dirs []string) {
	for _, script := range a.configuredCommands() {
		words := strings.Fields(strings.NewReplacer(`"`, " ", "'", " ", ">", " ", "<", " ", "=", " ").Replace(script))
		pipelines, _ := parseShell(script) // it adds the paths that hold spaces
		for _, c := range slices.Concat(pipelines...) {
			words = append(append(words, c.words...), c.input, c.output)
		}
		for _, word := range words {
			if dir := a.Path(fixedPart(word)); strings.Contains(word, "/") && !slices.Contains(dirs, dir) {
				dirs = append(dirs, dir)
			}
		}
	}
	return dirs
}

// nearbyDirs returns the directories around the cluster, its volumes and its
// owner's home.
func (a *auditor) nearbyDirs() []string {
	level := []string{filepath.Dir(a.Dir)}
	for _, m := range a.mounts {
		if m.IsTdefs() && slices.Contains(a.stores, m.Source) {
			level = append(level, filepath.Dir(m.Point), filepath.Dir(m.Source))
		}
	}
	if owner, err := user.LookupId(strconv.Itoa(int(a.UID))); err == nil {
		level = append(level, owner.HomeDir)
	}
	found := map[string]bool{}
	for depth := 0; len(level) > 0; depth++ {
		var next []string
		for _, dir := range level {
			if found[dir] || len(found) == maxSearchDirs || !a.searchable(dir) {
				continue
			}
			if found[dir] = true; depth == searchDepth {
				continue
			}
			for _, entry := range firstEntries(dir) {
				if entry.IsDir() {
					next = append(next, filepath.Join(dir, entry.Name()))
				}
			}
		}
		level = next
	}
	return slices.Sorted(maps.Keys(found))
}

// searchable keeps the search off the kernel's own trees, and off mounts whose
// server may not answer.
func (a *auditor) searchable(dir string) bool {
	var holder mount.Entry
	for _, m := range a.mounts {
		if mount.Within(dir, m.Point) && len(m.Point) >= len(holder.Point) {
			holder = m
		}
	}
	return !disk.Network(holder.Type) && !strings.HasPrefix(holder.Type, "fuse") &&
		!slices.Contains([]string{"proc", "sysfs", "devtmpfs", "autofs"}, holder.Type)
}

func firstEntries(dir string) []os.DirEntry {
	f, err := os.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil
	}
	defer f.Close()                        //nolint:errcheck // only read
	entries, _ := f.ReadDir(maxDirEntries) // it returns what it could read
	return entries
}

var segmentName = regexp.MustCompile(`^[0-9A-F]{24}(\.partial|\.tmp)?(\.(gz|bz2|xz|zst|lz4))?$`)

// holdsWAL reports whether one of a few segments in dir starts as wanted. The
// name alone proves nothing: a store or an encrypted archive has the same names.
func holdsWAL(dir string, wanted func(start []byte) bool) bool {
	segments := slices.DeleteFunc(firstEntries(dir), func(e os.DirEntry) bool {
		return !e.Type().IsRegular() || !segmentName.MatchString(e.Name())
	})
	return slices.ContainsFunc(segments[:min(len(segments), maxFilesPerDir)], func(e os.DirEntry) bool {
		return wanted(readStart(filepath.Join(dir, e.Name())))
	})
}

// pg_control starts with the cluster's identifier, and a segment's first page
// header repeats it.
const (
	systemIDOffset = 24
	systemIDSize   = 8
)

// readStart returns as much of a file as a page header takes, undoing gzip.
func readStart(path string) []byte {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer f.Close() //nolint:errcheck // only read
	var content io.Reader = io.NewSectionReader(f, 0, systemIDOffset+systemIDSize)
	if unzipped, err := gzip.NewReader(f); err == nil {
		content = io.LimitReader(unzipped, systemIDOffset+systemIDSize)
	}
	start, _ := io.ReadAll(content) // a short result matches nothing
	return start
}

// isWAL knows the little-endian magic numbers from 0xD000 to 0xD1FF, which
// rise with each version, followed by the flags of a long page header.
func isWAL(start []byte) bool {
	const longHeader = 2
	return len(start) >= systemIDOffset+systemIDSize && start[1]&^1 == 0xD0 && start[2]&0xF2 == longHeader && start[3] == 0
}

// isCompressed knows bzip2, xz, zstd and lz4.
func isCompressed(start []byte) bool {
	return slices.ContainsFunc([]string{"BZh", "\xfd7zXZ", "\x28\xb5\x2f\xfd", "\x04\x22\x4d\x18"}, func(magic string) bool {
		return bytes.HasPrefix(start, []byte(magic))
	})
}

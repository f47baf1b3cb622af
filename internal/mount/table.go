package mount

import (
	"bufio"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"

	"github.com/tdefs/tdefs/internal/proc"
)

// Type is the file system type of a tdefs mount.
const Type = "fuse.tdefs"

// Entry is one line of /proc/PID/mountinfo, with its escapes undone.
type Entry struct {
	ID           int
	Major, Minor uint32   // the device number, which bind mounts share
	Root         string   // the directory of the file system that is mounted
	Point        string   // where it is mounted
	Options      []string // of this mount, such as ro
	PeerGroup    string   // the number in shared:N, if what is mounted beneath propagates
	Type         string
	Source       string   // for tdefs, the store's absolute path
	SuperOptions []string // of the file system, such as user_id=0
}

// IsTdefs reports whether tdefs serves m.
func (m Entry) IsTdefs() bool { return m.Type == Type }

// Device returns the device number as MAJOR:MINOR.
func (m Entry) Device() string { return fmt.Sprintf("%d:%d", m.Major, m.Minor) }

// ReadOnly reports whether m refuses writes.
func (m Entry) ReadOnly() bool {
	return slices.Contains(m.Options, "ro") || slices.Contains(m.SuperOptions, "ro")
}

// SameFileSystem reports whether m and other show one file system, as a mount
// and its bind mounts do.
func (m Entry) SameFileSystem(other Entry) bool {
	return m.Major == other.Major && m.Minor == other.Minor && m.Type == other.Type && m.Source == other.Source
}

// IsPeer reports whether what is mounted beneath m or other appears beneath both.
func (m Entry) IsPeer(other Entry) bool { return m.PeerGroup != "" && m.PeerGroup == other.PeerGroup }

// Table is the mounts of one namespace, oldest first.
type Table []Entry

// ReadTable returns the mounts that this process sees.
func ReadTable() (Table, error) { return read("/proc/self/mountinfo") }

// ReadTableOf returns the mounts that another process sees.
func ReadTableOf(pid int) (Table, error) { return read(proc.Path(pid, "mountinfo")) }

func read(path string) (Table, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the mount table: %w", err)
	}
	return Parse(string(text))
}

// At returns the topmost mount at point, a path as Resolve returns it.
func (t Table) At(point string) (Entry, bool) {
	for _, m := range slices.Backward(t) {
		if m.Point == point {
			return m, true
		}
	}
	return Entry{}, false
}

// OfStore returns the tdefs mounts of a store, a path as Resolve returns it.
func (t Table) OfStore(store string) Table {
	return slices.DeleteFunc(slices.Clone(t), func(m Entry) bool { return !m.IsTdefs() || m.Source != store })
}

// Parse reads the format that proc_pid_mountinfo(5) describes.
func Parse(text string) (Table, error) {
	var table Table
	for line := range strings.Lines(text) {
		// The library refuses a longer line. Any user can mount deep enough to
		// make one, but no path that a system call accepts leads there.
		if len(line) >= bufio.MaxScanTokenSize {
			continue
		}
		mounts, err := mountinfo.GetMountsFromReader(strings.NewReader(line), nil)
		if err != nil {
			return nil, fmt.Errorf("malformed line in the mount table: %w", err)
		}
		for _, m := range mounts {
			table = append(table, Entry{
				ID: m.ID, Major: uint32(m.Major), Minor: uint32(m.Minor), Root: m.Root, Point: m.Mountpoint,
				Options: strings.Split(m.Options, ","), PeerGroup: peerGroup(m.Optional),
				Type: m.FSType, Source: m.Source, SuperOptions: strings.Split(m.VFSOptions, ","),
			})
		}
	}
	return table, nil
}

func peerGroup(optionalFields string) string {
	for field := range strings.FieldsSeq(optionalFields) {
		if group, ok := strings.CutPrefix(field, "shared:"); ok {
			return group
		}
	}
	return ""
}

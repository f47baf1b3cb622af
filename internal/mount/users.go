package mount

import (
	"fmt"
	"iter"
	"os"
	"slices"
	"strings"

	"github.com/tdefs/tdefs/internal/proc"
)

// maxNamed is how many processes an error names.
const maxNamed = 3

// Process is a process that keeps a mount in use.
type Process struct {
	PID  int
	Name string
}

func (p Process) String() string { return fmt.Sprintf("%s (pid %d)", p.Name, p.PID) }

// Users returns the processes, among those that the caller may examine, that
// have a file of m open or mapped or that work in it, by rising id. It only
// reads /proc, so it is safe on a dead or hung mount.
func Users(m Entry) []Process {
	var users []Process
	for _, pid := range proc.IDs() {
		if uses(pid, m) {
			users = append(users, process(pid))
		}
	}
	return users
}

// Elsewhere finds a mount of m's file system in any namespace that the caller
// may examine, and a process in that namespace, which is nil for its own.
func Elsewhere(m Entry) (point string, holder *Process, found bool) {
	for p, table := range Namespaces() {
		if i := slices.IndexFunc(table, m.SameFileSystem); i >= 0 {
			if p.PID != os.Getpid() {
				holder = &p
			}
			return table[i].Point, holder, true
		}
	}
	return "", nil, false
}

// Namespaces yields a process in each mount namespace that the caller may
// examine, starting with itself, and the mounts there.
func Namespaces() iter.Seq2[Process, Table] {
	return func(yield func(Process, Table) bool) {
		seen := map[string]bool{}
		for _, pid := range append([]int{os.Getpid()}, proc.IDs()...) {
			namespace, err := os.Readlink(proc.Path(pid, "ns/mnt"))
			if err == nil && seen[namespace] {
				continue
			}
			seen[namespace] = true
			table, _ := ReadTableOf(pid) // it may have ended
			if !yield(process(pid), table) {
				return
			}
		}
	}
}

func uses(pid int, m Entry) bool {
	links := []string{"cwd", "root", "exe"}
	descriptors, _ := os.ReadDir(proc.Path(pid, "fd")) // it may have ended, or be another user's
	for _, fd := range descriptors {
		links = append(links, "fd/"+fd.Name())
	}
	for _, link := range links {
		if target, err := os.Readlink(proc.Path(pid, link)); err == nil && Within(target, m.Point) {
			return true
		}
	}
	maps, _ := os.ReadFile(proc.Path(pid, "maps"))
	return strings.Contains(string(maps), fmt.Sprintf(" %02x:%02x ", m.Major, m.Minor))
}

func process(pid int) Process {
	stat, _ := proc.ReadStat(pid) // it may have ended
	return Process{pid, stat.Name}
}

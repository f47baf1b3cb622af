package mount

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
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
	for _, pid := range processIDs() {
		if uses(pid, m) {
			users = append(users, process(pid))
		}
	}
	return users
}

// Elsewhere finds a mount of m's file system in any namespace that the caller
// may examine, and a process in that namespace, which is nil for its own.
func Elsewhere(m Entry) (point string, holder *Process, found bool) {
	seen := map[string]bool{}
	for _, pid := range append([]int{os.Getpid()}, processIDs()...) {
		namespace, err := os.Readlink(procPath(pid, "ns/mnt"))
		if err == nil && seen[namespace] {
			continue
		}
		seen[namespace] = true
		table, _ := ReadTableOf(pid) // it may have ended
		if i := slices.IndexFunc(table, m.SameFileSystem); i >= 0 {
			if pid != os.Getpid() {
				holder = new(process(pid))
			}
			return table[i].Point, holder, true
		}
	}
	return "", nil, false
}

func uses(pid int, m Entry) bool {
	links := []string{"cwd", "root", "exe"}
	descriptors, _ := os.ReadDir(procPath(pid, "fd")) // it may have ended, or be another user's
	for _, fd := range descriptors {
		links = append(links, "fd/"+fd.Name())
	}
	for _, link := range links {
		if target, err := os.Readlink(procPath(pid, link)); err == nil && Within(target, m.Point) {
			return true
		}
	}
	maps, _ := os.ReadFile(procPath(pid, "maps"))
	return strings.Contains(string(maps), fmt.Sprintf(" %02x:%02x ", m.Major, m.Minor))
}

func processIDs() []int {
	var pids []int
	entries, _ := os.ReadDir("/proc") // without it, there is nobody to name
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			pids = append(pids, pid)
		}
	}
	slices.Sort(pids)
	return pids
}

func process(pid int) Process {
	name, _ := os.ReadFile(procPath(pid, "comm")) // it may have ended
	return Process{pid, strings.TrimSuffix(string(name), "\n")}
}

func procPath(pid int, name string) string { return fmt.Sprintf("/proc/%d/%s", pid, name) }

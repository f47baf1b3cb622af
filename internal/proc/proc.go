// Package proc describes the machine's processes. It only reads /proc, so it
// is safe to use on a process that waits for a dead or hung mount.
package proc

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

// State is the letter by which ps shows what a process is doing.
type State byte

// The states that callers tell apart.
const (
	Stopped State = 'T' // by a signal
	Zombie  State = 'Z' // it has ended, and its parent has yet to notice
)

// Stat is a part of /proc/PID/stat.
type Stat struct {
	Name   string // at most 15 bytes, which the process chooses
	State  State
	Parent int
	// Started is in clock ticks since boot. It tells apart two processes with one id.
	Started uint64
}

// ReadStat describes a process. For one that is gone, the error matches
// fs.ErrNotExist or ESRCH.
func ReadStat(pid int) (Stat, error) {
	path := Path(pid, "stat")
	data, err := os.ReadFile(path)
	if err != nil {
		return Stat{}, err
	}
	// The name is in parentheses, and may itself hold spaces and parentheses.
	text := string(data)
	start, end := strings.IndexByte(text, '('), strings.LastIndexByte(text, ')')
	fields := strings.Fields(text[end+1:])
	const state, parent, started = 0, 1, 19
	if start < 0 || end < start || len(fields) <= started {
		return Stat{}, fmt.Errorf("cannot parse %s", path)
	}
	stat := Stat{Name: text[start+1 : end], State: State(fields[state][0])}
	if _, err := fmt.Sscan(fields[parent]+" "+fields[started], &stat.Parent, &stat.Started); err != nil {
		return Stat{}, fmt.Errorf("cannot parse %s: %w", path, err)
	}
	return stat, nil
}

// IDs returns the id of every process that the caller can see, in rising order.
func IDs() []int {
	var pids []int
	entries, _ := os.ReadDir("/proc") // it returns what it could read
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			pids = append(pids, pid)
		}
	}
	slices.Sort(pids)
	return pids
}

// Path returns the path of one of a process's files, such as "fd/2".
func Path(pid int, name string) string { return fmt.Sprintf("/proc/%d/%s", pid, name) }

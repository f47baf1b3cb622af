package docker

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/tdefs/tdefs/internal/mount"
)

// inContainer reports whether any process sees a mount that isBind accepts.
func inContainer(isBind func(mount.Entry) bool) (bool, error) {
	processes, err := os.ReadDir("/proc")
	if err != nil {
		return false, err
	}
	seen := map[string]bool{}
	for _, process := range processes {
		pid, err := strconv.Atoi(process.Name())
		if err != nil {
			continue
		}
		// The link is hidden from a managed plugin, which then reads every table.
		namespace, _ := os.Readlink(filepath.Join("/proc", process.Name(), "ns/mnt"))
		if namespace != "" && seen[namespace] {
			continue
		}
		table, err := mount.ReadTableOf(pid)
		if err != nil {
			continue // it has ended
		}
		if slices.ContainsFunc(table, isBind) {
			return true, nil
		}
		seen[namespace] = true
	}
	return false, nil
}

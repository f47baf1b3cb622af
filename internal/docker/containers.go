package docker

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/tdefs/tdefs/internal/mount"
	"github.com/tdefs/tdefs/internal/volume"
)

// inContainer reports whether any process has the file system of own, the
// plugin's mount, bound to another place, as a container has.
//
// Copies of own itself do not count. Every service with a mount namespace has
// one, and so has a container that is given the host's whole tree; they differ
// in the start of the path but not in its end.
func inContainer(own mount.Entry) (bool, error) {
	processes, err := os.ReadDir("/proc")
	if err != nil {
		return false, err
	}
	ending := "/" + filepath.Base(filepath.Dir(own.Point)) + "/" + volume.PointName
	elsewhere := func(m mount.Entry) bool { return m.SameFileSystem(own) && !strings.HasSuffix(m.Point, ending) }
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
		if slices.ContainsFunc(table, elsewhere) {
			return true, nil
		}
		seen[namespace] = true
	}
	return false, nil
}

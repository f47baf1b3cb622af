package postgres

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// linkCluster fills standIn with links to what pg_checksums reads of the
// cluster in dir. The cluster itself will not do: its tablespace links lead to
// where the volume is usually mounted, not to root. It returns the targets
// that it could not find.
func linkCluster(standIn, dir, root string) (lost []string, err error) {
	const tablespaces = "pg_tblspc"
	if err := errors.Join(
		os.Chmod(standIn, 0o755), // for the cluster's owner; the mount guards the data
		os.Mkdir(filepath.Join(standIn, tablespaces), 0o755),
		os.Chmod(filepath.Join(standIn, tablespaces), 0o755), // whatever the umask
	); err != nil {
		return nil, err
	}
	for _, name := range []string{"PG_VERSION", "global", "base"} {
		if err := os.Symlink(filepath.Join(dir, name), filepath.Join(standIn, name)); err != nil {
			return nil, err
		}
	}
	entries, err := os.ReadDir(filepath.Join(dir, tablespaces))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		place := filepath.Join(dir, tablespaces, entry.Name())
		if target, err := os.Readlink(place); err == nil && !holdsTablespace(place) {
			if place = findTablespace(root, target); place == "" {
				lost = append(lost, target)
				continue
			}
		}
		if err := os.Symlink(place, filepath.Join(standIn, tablespaces, entry.Name())); err != nil {
			return nil, err
		}
	}
	return lost, nil
}

// findTablespace looks in the volume for the longest end of target that holds
// a tablespace, since the mount point that target begins with is not known.
func findTablespace(root, target string) string {
	rest := filepath.Clean("/" + target)
	for found := true; found; _, rest, found = strings.Cut(rest, "/") {
		if place := filepath.Join(root, rest); holdsTablespace(place) {
			return place
		}
	}
	return ""
}

var tablespaceVersion = regexp.MustCompile(`^PG_[\d.]+_\d+$`)

func holdsTablespace(dir string) bool {
	entries, _ := os.ReadDir(dir) // what cannot be read holds none
	for _, entry := range entries {
		if tablespaceVersion.MatchString(entry.Name()) {
			return true
		}
	}
	return false
}

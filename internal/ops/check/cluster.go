package check

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
)

// checkClusters verifies the pages of each cluster, or says why it does not.
func (c *checker) checkClusters(ctx context.Context, paths []string) error {
	for _, path := range paths {
		c.report.Clusters = append(c.report.Clusters, Cluster{Path: path})
	}
	var obstacle error
	switch {
	case len(paths) == 0:
	case c.Keys == nil:
		obstacle = errors.New("that takes a key")
	case c.HeadersOnly:
		obstacle = errors.New("only the headers were asked for")
	case c.store.Importing():
		obstacle = errors.New("the import has not finished")
	default:
		obstacle = c.withPlaintext(func(root string) {
			for i := range c.report.Clusters {
				cluster := &c.report.Clusters[i]
				if err := c.checkPages(ctx, root, cluster); err != nil {
					cluster.Reason = err.Error()
				} else {
					cluster.Checked = true
				}
			}
		})
	}
	for i := range c.report.Clusters {
		if cluster := &c.report.Clusters[i]; !cluster.Checked && cluster.Reason == "" {
			cluster.Reason = obstacle.Error()
		}
	}
	return context.Cause(ctx)
}

// checkPages returns why it could not read every page, or nil.
func (c *checker) checkPages(ctx context.Context, root string, cluster *Cluster) error {
	dir := filepath.Join(root, cluster.Path)
	info, err := os.Lstat(dir)
	if err != nil {
		return err
	}
	version, err := majorVersion(dir)
	if err != nil {
		return err
	}
	tool, err := findTool(ctx, version, c.BinDir, info.Sys().(*syscall.Stat_t))
	if err != nil {
		return err
	}
	standIn, err := os.MkdirTemp("", "tdefs-check-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(standIn) //nolint:errcheck // it holds only links
	lost, err := linkCluster(standIn, dir, root)
	if err != nil {
		return err
	}
	findings, err := tool.verify(ctx, standIn, cluster)
	c.report.Findings = append(c.report.Findings, findings...)
	if err == nil && len(lost) > 0 {
		err = fmt.Errorf("all but these tablespaces, which cannot be reached, were checked: %s", strings.Join(lost, ", "))
	}
	return err
}

var versionText = regexp.MustCompile(`^\d{1,3}(\.\d)?$`)

func majorVersion(dir string) (string, error) {
	text, err := readStart(filepath.Join(dir, "PG_VERSION"), 16)
	if err != nil {
		return "", fmt.Errorf("cannot read PG_VERSION: %w", err)
	}
	// It becomes part of a program's path.
	version := strings.TrimSpace(string(text))
	if !versionText.MatchString(version) {
		return "", errors.New("PG_VERSION does not hold a version")
	}
	return version, nil
}

// readStart returns up to n bytes of a file that this process may be serving
// itself. It avoids os.Open, which adds the file to the runtime's poller: the
// kernel then asks the FUSE server about it while the Go scheduler, which the
// server needs, is held up, and the process hangs beyond killing.
func readStart(path string, n int) ([]byte, error) {
	fd, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer syscall.Close(fd) //nolint:errcheck // only read
	text := make([]byte, n)
	n, err = syscall.Read(fd, text)
	return text[:max(n, 0)], err
}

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

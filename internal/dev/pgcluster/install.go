// Package pgcluster runs throw-away PostgreSQL clusters for tests and
// benchmarks. Each listens only on a Unix socket of its own. Started by root,
// it runs as the user postgres. The machine's own clusters are never touched.
package pgcluster

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// Install is one installed version of PostgreSQL.
type Install struct {
	Major int
	Bin   string // the directory of its programs
}

// Find returns the given major version, from Debian's packages or from where
// scripts/setup.sh puts it.
func Find(major int) (Install, error) {
	tools := cmp.Or(os.Getenv("TDEFS_TOOLS"), "/var/cache/tdefs-test")
	for _, bin := range []string{fmt.Sprintf("/usr/lib/postgresql/%d/bin", major), filepath.Join(tools, "postgres/bin")} {
		out, err := exec.Command(filepath.Join(bin, "postgres"), "--version").Output()
		if err == nil && strings.Contains(string(out), fmt.Sprintf("(PostgreSQL) %d.", major)) {
			return Install{Major: major, Bin: bin}, nil
		}
	}
	return Install{}, fmt.Errorf("PostgreSQL %d is not installed", major)
}

// Owner returns the user and group that clusters run as.
func Owner() (uid, gid int, err error) {
	if os.Geteuid() != 0 {
		return os.Geteuid(), os.Getegid(), nil
	}
	u, err := user.Lookup("postgres")
	if err != nil {
		return 0, 0, err
	}
	uid, uidErr := strconv.Atoi(u.Uid)
	gid, gidErr := strconv.Atoi(u.Gid)
	return uid, gid, errors.Join(uidErr, gidErr)
}

// Mkdir makes dir, if it is not there, and gives it to Owner alone.
func Mkdir(dir string) error {
	uid, gid, err := Owner()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return errors.Join(os.Chown(dir, uid, gid), os.Chmod(dir, 0o700))
}

// credential returns nil if no change of user is needed.
func credential() (*syscall.Credential, error) {
	uid, gid, err := Owner()
	if err != nil || uid == os.Geteuid() {
		return nil, err
	}
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, nil
}

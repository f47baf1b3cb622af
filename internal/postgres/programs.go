package postgres

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/tdefs/tdefs/internal/failure"
)

// programTimeout ends a program that waits on a dead network mount or a FIFO.
const programTimeout = time.Minute

// findProgram returns the path of one of PostgreSQL's programs, of the cluster's
// version. It looks in binDir alone, if that is not empty. It never takes a
// path from postmaster.opts: a restored backup is not trusted.
func (c *Cluster) findProgram(ctx context.Context, name, binDir string) (string, error) {
	dirs := []string{binDir}
	if binDir == "" {
		dirs = c.usualBinDirs(name)
	}
	wanted := regexp.MustCompile(`\(PostgreSQL\) ` + regexp.QuoteMeta(c.Version) + `(\D|$)`)
	for _, dir := range dirs {
		program, err := filepath.Abs(filepath.Join(dir, name))
		if err != nil {
			return "", err
		}
		if out, err := c.Output(ctx, program, "--version"); err == nil && wanted.MatchString(out) {
			return program, nil
		}
	}
	return "", failure.WithHint(
		fmt.Errorf("no %s of PostgreSQL %s that the cluster's owner can run is in %s", name, c.Version, strings.Join(dirs, " or ")),
		"name its directory with --bindir")
}

// usualBinDirs lists the running server's directory, Debian's, Red Hat's, and
// the one in which PATH has the program.
func (c *Cluster) usualBinDirs(name string) (dirs []string) {
	if exe, err := os.Readlink(procPath(c.PID, "exe")); err == nil {
		dirs = append(dirs, filepath.Dir(exe))
	}
	dirs = append(dirs, "/usr/lib/postgresql/"+c.Version+"/bin", "/usr/pgsql-"+c.Version+"/bin")
	if path, err := exec.LookPath(name); err == nil {
		dirs = append(dirs, filepath.Dir(path))
	}
	return dirs
}

// command runs a program as the cluster's owner, who controls what it reads.
func (c *Cluster) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = "/"
	cmd.Env = []string{"LC_ALL=C", "PATH=/usr/bin:/bin"} // its messages are parsed
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: c.UID, Gid: c.GID}}
	}
	return cmd
}

// Output runs a short-lived program as the cluster's owner, and returns what it prints.
func (c *Cluster) Output(ctx context.Context, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, programTimeout)
	defer cancel()
	cmd := c.command(ctx, program, args...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		if message := strings.Join(strings.Fields(stderr.String()), " "); message != "" {
			err = errors.New(message)
		}
		return "", fmt.Errorf("%s failed: %w", filepath.Base(program), err)
	}
	return strings.TrimSuffix(string(out), "\n"), nil
}

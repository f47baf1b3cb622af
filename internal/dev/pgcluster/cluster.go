package pgcluster

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/tdefs/tdefs/internal/dev/child"
)

// Cluster is a data directory and the server that may be running on it.
// Command, Run and SQL are safe for concurrent use; starting and stopping are not.
type Cluster struct {
	Install
	// Data is the data directory. It may be changed while the server is stopped.
	Data string
	// Socket is a directory outside Data for the socket and the log. It is
	// also the working directory of every tool.
	Socket string
	// Settings are "name=value" pairs for every start.
	Settings []string
	// ServerEnv is added to the environment of the server and of initdb, but
	// not of clients.
	ServerEnv []string

	user   *syscall.Credential
	server *child.Process
}

// New returns a stopped cluster at data, which need not exist yet. Close it.
func New(install Install, data string) (*Cluster, error) {
	user, err := credential()
	if err != nil {
		return nil, err
	}
	if data, err = filepath.Abs(data); err != nil {
		return nil, err
	}
	// Not under TMPDIR, which may be private or too long for a socket's path.
	socket, err := os.MkdirTemp("/tmp", "tdefs-pg")
	if err != nil {
		return nil, err
	}
	if err := Mkdir(socket); err != nil {
		return nil, errors.Join(err, os.Remove(socket))
	}
	return &Cluster{Install: install, Data: data, Socket: socket, user: user}, nil
}

// Init makes the data directory and runs initdb with checksums on, and with
// any further args, such as --no-sync.
func (c *Cluster) Init(args ...string) error {
	if err := Mkdir(c.Data); err != nil {
		return err
	}
	cmd := c.Command("initdb", append([]string{"-k", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C"}, args...)...)
	cmd.Env = append(cmd.Env, c.ServerEnv...)
	_, err := output(cmd)
	return err
}

// Command prepares one of PostgreSQL's programs, or any program given by its
// absolute path, to run as the cluster's owner with PGDATA, PGHOST and the
// like pointing at the cluster.
func (c *Cluster) Command(tool string, args ...string) *exec.Cmd {
	if !filepath.IsAbs(tool) {
		tool = filepath.Join(c.Bin, tool)
	}
	cmd := exec.Command(tool, args...)
	cmd.Dir = c.Socket
	cmd.Env = []string{
		"PATH=/usr/bin:/bin:" + c.Bin, "HOME=" + c.Socket, "LC_ALL=C",
		"PGDATA=" + c.Data, "PGHOST=" + c.Socket, "PGPORT=5432", "PGUSER=postgres", "PGDATABASE=postgres",
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: c.user}
	return cmd
}

// Run runs a Command and returns its standard output. An error holds all that
// the tool printed.
func (c *Cluster) Run(tool string, args ...string) (string, error) {
	return output(c.Command(tool, args...))
}

// SQL runs a psql script in one session, stopping at the first error. It
// returns the rows, one a line with "|" between columns, without the last newline.
func (c *Cluster) SQL(script string) (string, error) {
	cmd := c.Command("psql", "-XqAt", "-v", "ON_ERROR_STOP=1")
	cmd.Stdin = strings.NewReader(script)
	out, err := output(cmd)
	return strings.TrimSuffix(out, "\n"), err
}

// ConnInfo returns the connection string of the cluster.
func (c *Cluster) ConnInfo() string {
	return "host=" + c.Socket + " port=5432 user=postgres dbname=postgres"
}

// Amcheck verifies every table and index of the database postgres. The server
// must be running.
func (c *Cluster) Amcheck() error {
	_, err := c.Run("pg_amcheck", "--install-missing", "--heapallindexed", "postgres")
	return err
}

// Checksums verifies every page's checksum. The server must have been stopped cleanly.
func (c *Cluster) Checksums() error {
	_, err := c.Run("pg_checksums", "--check")
	return err
}

// LogFile returns the path of the server's log, to which every start appends.
func (c *Cluster) LogFile() string { return filepath.Join(c.Socket, "server.log") }

// Log returns the server's log, or why it cannot be read.
func (c *Cluster) Log() string {
	log, err := os.ReadFile(c.LogFile())
	if err != nil {
		return err.Error()
	}
	return string(log)
}

// LogTail returns the end of Log, for error messages.
func (c *Cluster) LogTail() string {
	log := c.Log()
	return log[max(0, len(log)-4000):]
}

func output(cmd *exec.Cmd) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return stdout.String(), fmt.Errorf("%s: %w\n%s%s", cmd, err, &stdout, &stderr)
	}
	return stdout.String(), nil
}

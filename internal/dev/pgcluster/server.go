package pgcluster

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/tdefs/tdefs/internal/dev/child"
	"github.com/tdefs/tdefs/internal/proc"
)

// timeout bounds every wait. It is long because the machine may be busy.
const timeout = 5 * time.Minute

// Start starts the server with c.Settings and further "name=value" settings,
// and waits until it takes connections.
func (c *Cluster) Start(settings ...string) error {
	if c.Running() {
		return errors.New("PostgreSQL is already running")
	}
	log, err := os.OpenFile(c.LogFile(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer log.Close() //nolint:errcheck // the server has its own descriptor

	args := []string{"-D", c.Data}
	own := []string{"listen_addresses=", "port=5432", "unix_socket_directories=" + c.Socket}
	for _, setting := range slices.Concat(own, c.Settings, settings) {
		args = append(args, "-c", setting)
	}
	cmd := c.Command("postgres", args...)
	cmd.Env = append(cmd.Env, c.ServerEnv...)
	cmd.Stdout, cmd.Stderr = log, log
	if c.server, err = child.Start(cmd, syscall.SIGQUIT); err != nil {
		return err
	}
	for deadline := time.Now().Add(timeout); !c.ready(); time.Sleep(20 * time.Millisecond) {
		if !c.Running() || time.Now().After(deadline) {
			return errors.Join(fmt.Errorf("PostgreSQL did not start:\n%s", c.LogTail()), c.Kill())
		}
	}
	return nil
}

// ready reads postmaster.pid as pg_ctl does: the pid is on its first line and
// the state on its eighth.
func (c *Cluster) ready() bool {
	text, err := os.ReadFile(filepath.Join(c.Data, "postmaster.pid"))
	lines := strings.Split(string(text), "\n")
	return err == nil && len(lines) > 7 && lines[0] == strconv.Itoa(c.Pid()) && strings.TrimSpace(lines[7]) == "ready"
}

// Running reports whether the postmaster that Start started is alive.
func (c *Cluster) Running() bool { return c.server != nil && c.server.Running() }

// Pid returns the process id of the postmaster that was last started.
func (c *Cluster) Pid() int { return c.server.Pid() }

// Stop shuts the server down cleanly. It is an error if it had died.
func (c *Cluster) Stop() error {
	if !c.Running() {
		return fmt.Errorf("PostgreSQL is not running:\n%s", c.LogTail())
	}
	if err := errors.Join(c.server.Signal(syscall.SIGINT), c.server.Wait(timeout)); err != nil {
		return fmt.Errorf("stop PostgreSQL: %w\n%s", err, c.LogTail())
	}
	return nil
}

// Kill ends the postmaster and its children with SIGKILL, and waits until
// they are gone. It does nothing if the server is not running.
func (c *Cluster) Kill() error {
	if !c.Running() {
		return nil
	}
	// Each child has a session of its own, so they are found by their parent.
	// A stopped postmaster neither forks nor reaps, which keeps the list true.
	if err := c.server.Signal(syscall.SIGSTOP); err != nil {
		return err
	}
	for deadline := time.Now().Add(timeout); c.Running(); time.Sleep(2 * time.Millisecond) {
		stat, _ := proc.ReadStat(c.Pid()) // if it is gone, the loop ends
		children := liveChildren(c.Pid())
		if stat.State == proc.Stopped && len(children) == 0 {
			break
		}
		if time.Now().After(deadline) {
			return errors.Join(fmt.Errorf("PostgreSQL's processes %v do not end", children), c.server.Kill())
		}
		for _, pid := range children {
			_ = syscall.Kill(pid, syscall.SIGKILL) // it may have ended by itself
		}
	}
	return c.server.Kill()
}

// Close ends the server, if it is running, without a checkpoint, and removes
// the socket directory. It leaves the data directory.
func (c *Cluster) Close() error {
	if c.Running() && c.server.Signal(syscall.SIGQUIT) == nil {
		// Unlike SIGKILL, this frees the shared memory.
		_ = c.server.Wait(30 * time.Second) // Kill deals with a server that is still there
	}
	return errors.Join(c.Kill(), os.RemoveAll(c.Socket))
}

func liveChildren(parent int) []int {
	return slices.DeleteFunc(proc.IDs(), func(pid int) bool {
		stat, err := proc.ReadStat(pid)
		return err != nil || stat.Parent != parent || stat.State == proc.Zombie
	})
}

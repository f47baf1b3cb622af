package main

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/tdefs/tdefs/internal/dev/child"
	"github.com/tdefs/tdefs/internal/dev/fusemount"
	"github.com/tdefs/tdefs/internal/mount"
)

const exitTimeout = 5 * time.Minute

// site is an empty directory that a contender serves.
type site struct {
	dir string
	// home holds the site and everything beneath it: the mount point and the
	// ciphertext, or the loop image.
	home   string
	store  string         // FUSE only
	daemon *child.Process // FUSE only
	binary string         // tdefs only
	env    []string       // for the processes that do the work
}

// newSite makes a site that lasts until end runs.
func (l *lab) newSite(ctx context.Context, c contender, end *cleanups) (*site, error) {
	home, err := l.newDir(c.name, end)
	if err != nil {
		return nil, err
	}
	s := &site{home: home, dir: filepath.Join(home, "files")}
	if err := os.Mkdir(s.dir, 0o755); err != nil {
		return nil, err
	}
	switch c.kind {
	case kindTdefs:
		s.store, s.binary = filepath.Join(home, "store"), l.binaryOf(c)
		err = l.mountTdefs(ctx, c, s, end)
	case kindGocryptfs:
		s.store = filepath.Join(home, "store")
		err = l.mountGocryptfs(ctx, s, end)
	case kindLoop, kindFscrypt:
		err = l.mountLoop(s, c.kind == kindFscrypt, end)
	}
	if err != nil {
		return nil, err
	}
	return s, os.Chmod(s.dir, 0o755)
}

func (l *lab) newDir(prefix string, end *cleanups) (string, error) {
	dir, err := scratch(l.data, prefix)
	if err == nil {
		end.add(func() error { return os.RemoveAll(dir) })
	}
	return dir, err
}

// tdefs prepares one of c's commands that unlocks a store.
func (l *lab) tdefs(c contender, command string, args ...string) *exec.Cmd {
	return exec.Command(l.binaryOf(c), append([]string{command, "--key-file", l.keyFile}, args...)...)
}

func (l *lab) initStore(ctx context.Context, c contender, store string) error {
	args := []string{"--cipher", c.cipher.String()}
	if c.cipher.ReusesKeystream() {
		args = append(args, "--allow-keystream-reuse")
	}
	return execute(ctx, l.tdefs(c, "init", append(args, store)...))
}

func (l *lab) mountTdefs(ctx context.Context, c contender, s *site, end *cleanups) error {
	if err := l.initStore(ctx, c, s.store); err != nil {
		return err
	}
	args := []string{"--foreground", s.store, s.dir}
	if c.preload {
		args = append(args, "--preload")
	}
	if err := s.mount(ctx, l.tdefs(c, "mount", args...), end); err != nil || !c.preload {
		return err
	}
	return l.preload(c, s, end)
}

// serverPid returns the process that answers a FUSE site's requests, which
// need not be the one that was started.
func (s *site) serverPid() (int, error) {
	if s.binary == "" {
		return s.daemon.Pid(), nil
	}
	daemon, err := fusemount.Status(s.binary, s.dir)
	return daemon.PID, err
}

func (l *lab) mountGocryptfs(ctx context.Context, s *site, end *cleanups) error {
	if err := os.Mkdir(s.store, 0o755); err != nil {
		return err
	}
	if err := execute(ctx, exec.Command(gocryptfsPath(), "-init", "-q", "-scryptn", "10", "-passfile", l.keyFile, s.store)); err != nil {
		return err
	}
	// tdefs keeps the kernel's cache, so gocryptfs gets to keep it too.
	args := []string{"-fg", "-q", "-kernel_cache", "-passfile", l.keyFile}
	if os.Geteuid() == 0 {
		args = append(args, "-allow_other")
	}
	return s.mount(ctx, exec.Command(gocryptfsPath(), append(args, s.store, s.dir)...), end)
}

// mount starts a FUSE daemon and waits for its mount.
func (s *site) mount(ctx context.Context, daemon *exec.Cmd, end *cleanups) (err error) {
	s.daemon, err = fusemount.Start(ctx, daemon, s.dir, filepath.Join(s.home, "daemon.log"), syscall.SIGTERM)
	if err != nil {
		_ = fusemount.Detach(s.dir) // the start's error is the one to report
		return err
	}
	end.add(s.unmount)
	return nil
}

func (s *site) mounted() bool {
	table, err := mount.ReadTable()
	_, found := table.At(s.dir)
	return err == nil && found
}

func (s *site) unmount() error {
	var err error
	// The mount is busy until the processes that just ended have closed their files.
	for deadline := time.Now().Add(time.Minute); s.mounted() && time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		err = execute(context.Background(), exec.Command("fusermount3", "-u", s.dir))
	}
	_ = mount.Unguard(s.dir) // not every file system has the flag; if it stays, the removal fails
	// A mount namespace made meanwhile holds a copy of the mount, which keeps
	// the daemon serving. Removing the mount point detaches every copy.
	if err = errors.Join(err, os.Remove(s.dir)); err == nil {
		err = s.daemon.Wait(exitTimeout)
	}
	return errors.Join(err, fusemount.Kill(s.daemon))
}

// sync writes out what the site has cached, so that another contender's slice
// does not pay for it. The inner file system goes first, for loop images.
func (s *site) sync() error {
	return errors.Join(syncFileSystem(s.dir), syncFileSystem(s.home))
}

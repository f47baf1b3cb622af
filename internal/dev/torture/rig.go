package torture

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/dev/fusemount"
	"github.com/tdefs/tdefs/internal/dev/loopfs"
	"github.com/tdefs/tdefs/internal/mount"
)

// A Layer is what lies between the database and the disk's file system.
type Layer string

// The layers. Plain and Gocryptfs are there for comparison.
const (
	Tdefs     Layer = "tdefs"
	Plain     Layer = "plain"
	Gocryptfs Layer = "gocryptfs"
)

const diskSize = 512 << 20

// A rig is a disk of its own with a layer mounted on it. Logs, sockets and the
// key are in dir, which no fault touches.
type rig struct {
	layer   Layer
	program string // the layer's daemon
	library string // empty unless the database takes the direct path
	dir     string
	disk    *loopfs.FS
	store   string // the layer's directory on the disk
	mount   string // where the database's files go
	daemon  *process
}

func newRig(c Config, s Scenario) (_ *rig, err error) {
	dir, err := os.MkdirTemp(c.Dir, "rig")
	if err != nil {
		return nil, err
	}
	r := &rig{layer: s.Layer, dir: dir, mount: filepath.Join(dir, "mnt")}
	if s.Direct {
		r.library = c.Library
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, r.close(false))
		}
	}()
	err = errors.Join(os.Chmod(dir, 0o755), os.Mkdir(r.mount, 0o755), fusemount.WriteKey(r.keyFile()))
	if err != nil {
		return nil, err
	}
	if r.disk, err = loopfs.New(dir, s.Disk, diskSize); err != nil {
		return nil, err
	}
	r.store = filepath.Join(r.disk.Dir, "store")
	if err := os.Mkdir(r.store, 0o755); err != nil {
		return nil, err
	}
	switch s.Layer {
	case Plain:
		r.mount = r.store
	case Tdefs:
		r.program = c.Tdefs
		err = run(r.tdefs("init"))
	case Gocryptfs:
		r.program = c.Gocryptfs
		args := []string{"-init", "-q", "-scryptn", "10", "-passfile", r.keyFile()}
		if slices.Contains(s.Faults, TornWAL) {
			args = append(args, "-plaintextnames") // so that the segment can be found
		}
		err = run(exec.Command(r.program, append(args, r.store)...))
	default:
		err = fmt.Errorf("unknown layer %q", s.Layer)
	}
	if err != nil {
		return nil, err
	}
	if err := r.up(); err != nil {
		return nil, err
	}
	return r, os.Chmod(r.mount, 0o755)
}

func (r *rig) path(name string) string { return filepath.Join(r.dir, name) }
func (r *rig) keyFile() string         { return r.path("key") }

// backing returns the file on the disk that holds a file of the mount.
func (r *rig) backing(name string) string {
	if r.layer == Tdefs {
		return filepath.Join(r.store, "data", name)
	}
	return filepath.Join(r.store, name)
}

// tdefs prepares a command that unlocks the store.
func (r *rig) tdefs(command ...string) *exec.Cmd {
	return exec.Command(r.program, append(command, "--key-file", r.keyFile(), r.store)...)
}

// up starts the layer's daemon and waits until its mount answers.
func (r *rig) up() error {
	var cmd *exec.Cmd
	switch r.layer {
	case Plain:
		return nil
	case Tdefs:
		// A dead mount is left for tdefs to clear, as it must for its users.
		cmd = r.tdefs("mount", "--foreground")
		cmd.Args = append(cmd.Args, r.mount)
		if r.library != "" {
			cmd.Args = append(cmd.Args, "--preload")
		}
	case Gocryptfs:
		if err := r.detach(); err != nil {
			return err
		}
		cmd = exec.Command(r.program, "-fg", "-q", "-allow_other", "-passfile", r.keyFile(), r.store, r.mount)
	}
	log := r.path("daemon.log")
	daemon, err := fusemount.Start(context.Background(), cmd, r.mount, log, syscall.SIGKILL)
	if err != nil {
		return err
	}
	r.daemon = &process{Process: daemon, name: filepath.Base(cmd.Path), log: log}
	return nil
}

// detach removes the layer's mount, if there is one.
func (r *rig) detach() error {
	if r.layer == Plain {
		return nil
	}
	return fusemount.Detach(r.mount)
}

// sync makes all that has been written so far durable.
func (r *rig) sync() error {
	dir, err := os.Open(r.disk.Dir)
	if err != nil {
		return err
	}
	return errors.Join(unix.Syncfs(int(dir.Fd())), dir.Close())
}

// reboot brings the disk back after a power cut, with the layer not yet up.
func (r *rig) reboot() error {
	if err := r.daemon.kill(); err != nil {
		return err
	}
	return r.disk.Remount()
}

// checkStore has tdefs read and authenticate the header of every file.
func (r *rig) checkStore() error {
	if r.layer != Tdefs {
		return nil
	}
	return run(r.tdefs("check", "--headers-only"))
}

// close takes the rig down. With keep, its logs, key and disk image stay in r.dir.
func (r *rig) close(keep bool) error {
	err := errors.Join(r.daemon.kill(), r.detach())
	if r.disk != nil {
		if keep {
			err = errors.Join(err, os.Link(r.disk.Dir+".img", r.path("evidence.img")))
		}
		err = errors.Join(err, r.disk.Close())
	}
	// tdefs makes a mount point immutable, so that nothing lands there in the clear.
	if r.layer == Tdefs {
		_ = mount.Unguard(r.mount) // not every file system has the flag
	}
	if keep || err != nil {
		return err
	}
	return os.RemoveAll(r.dir)
}

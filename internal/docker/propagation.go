package docker

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/mount"
)

// checkPropagation fails if a managed plugin's mounts would stay in its
// container. A dockerd that starts after a crash clears up after the old plugin
// while it starts the new one, and may unmount the directory that they were to
// share. It shares that again whenever the plugin ends and is restarted.
func (p *Plugin) checkPropagation() error {
	dir := p.volumes.MountDir
	own, ownErr := mount.Containing(dir)
	host, hostErr := mount.ReadTableOf(os.Getppid()) // the parent is containerd's shim
	if err := errors.Join(ownErr, hostErr); err != nil {
		p.Logger.Warn("cannot tell whether mounts reach the host", "error", err) // each Mount checks too
	} else if !slices.ContainsFunc(host, own.IsPeer) {
		return fmt.Errorf("mounts in %s would not reach the host; ending, so that Docker starts the plugin afresh", dir)
	}
	return nil
}

// checkSeenBy fails if the volume's mount has not reached a caller, which would
// hand its container the bare directory.
func (v *dockerVolume) checkSeenBy(c caller) error {
	if c.pid == 0 {
		return nil
	}
	own, err := v.Find()
	if err != nil {
		return err
	}
	theirs, err := mount.ReadTableOf(c.pid)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(theirs, own.SameFileSystem) {
		return failure.WithHint(fmt.Errorf("the engine, process %d, cannot see the plugin's mounts", c.pid),
			"run the host service in the engine's mount namespace; restart a managed plugin with 'docker plugin disable --force' and 'docker plugin enable'")
	}
	return nil
}

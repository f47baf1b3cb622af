package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/urfave/cli/v2"
	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/daemon"
	"github.com/tdefs/tdefs/internal/daemon/control"
	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/keysource/vault"
	"github.com/tdefs/tdefs/internal/mount"
)

// The codes with which a shell reports on a command that did not exit by itself.
const (
	codeCannotRun  = 126
	codeNotFound   = 127
	codeSignalBase = 128
)

// stragglerTimeout is how long run waits for the command's children to leave the mount.
const stragglerTimeout = 5 * time.Second

func runCommand() *cli.Command {
	return &cli.Command{
		Name:      "run",
		Usage:     "mount a volume for as long as a command runs",
		ArgsUsage: "STORE MOUNTPOINT -- COMMAND [ARGUMENT...]",
		Description: `Mounts STORE, runs COMMAND, passes signals on to it, unmounts, and exits with
the command's code. With --preload, COMMAND gets the library too.

Examples:
  tdefs run --key-file pg.key /srv/pg.store /srv/pg -- postgres -D /srv/pg/data
  tdefs run --read-only /backup/pg.store /mnt/restore -- ls -l /mnt/restore`,
		Flags:  append(daemonFlags(), unlockFlags()...),
		Action: runRun,
	}
}

func runRun(c *cli.Context) error {
	all := c.Args().Slice()
	dashes := slices.Index(all, "--")
	if dashes < 0 || dashes == len(all)-1 {
		return usageError(c, "missing -- COMMAND")
	}
	args, err := checkArguments(c, all[:dashes], []string{"STORE", "MOUNTPOINT"})
	if err != nil {
		return err
	}
	config, set, err := prepareMount(c, args[0], args[1])
	if err != nil {
		return err
	}
	// Caught before mounting, so that no signal leaves the mount behind.
	signals := make(chan os.Signal, 16)
	for _, sig := range []os.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2} {
		if !signal.Ignored(sig) { // or the command would lose nohup's protection
			signal.Notify(signals, sig)
		}
	}
	defer signal.Stop(signals)
	// A process of its own serves the mount: the command must inherit none of a
	// daemon's settings, and must not lose its files if this process is killed.
	status, err := daemon.Start(c.Context, config, set)
	if err != nil {
		return err
	}
	warnAboutMount(c, status)
	env := commandEnvironment(c)
	if config.Preload {
		env = withLibrary(c, env)
	}
	code, err := supervise(all[dashes+1:], env, signals)
	report(c.App.ErrWriter, err)
	return exitStatus(cmp.Or(code, report(c.App.ErrWriter, endRun(c.Context, status))))
}

// commandEnvironment leaves out a credential that unlocks the keyring.
func commandEnvironment(c *cli.Context) []string {
	return slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return c.IsSet("vault-key") && slices.Contains(vault.SecretVariables(), name)
	})
}

// supervise runs a command and returns its exit code, as a shell would.
func supervise(command, env []string, signals <-chan os.Signal) (int, error) {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Env = env
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	select {
	case sig := <-signals:
		return codeSignalBase + int(sig.(unix.Signal)), nil
	default:
	}
	if err := cmd.Start(); err != nil {
		return cannotRun(command[0], err)
	}
	done := make(chan error, 1)
	go func() { done <- cmd.Wait() }()
	for {
		select {
		case sig := <-signals:
			if !cameFromKeyboard(sig) {
				_ = cmd.Process.Signal(sig) // fails only if it has just ended
			}
		case err := <-done:
			if cmd.ProcessState == nil {
				return int(failure.Failed), err
			}
			if status := cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
				return codeSignalBase + int(status.Signal()), nil
			}
			return cmd.ProcessState.ExitCode(), nil
		}
	}
}

// cannotRun returns the exit code and the error for a program that did not start.
func cannotRun(program string, err error) (int, error) {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return codeNotFound, fmt.Errorf("cannot run %s: no such program", program)
	}
	return codeCannotRun, fmt.Errorf("cannot run %s: %w", program, err)
}

// cameFromKeyboard reports whether the terminal has probably sent sig to the
// command too. Many programs take a second Ctrl-C as an order to skip clean-up.
func cameFromKeyboard(sig os.Signal) bool {
	group, err := unix.IoctlGetUint32(unix.Stdin, unix.TIOCGPGRP)
	return (sig == unix.SIGINT || sig == unix.SIGQUIT) && err == nil && int(group) == unix.Getpgrp()
}

// endRun unmounts, and leaves the mount point as run found it.
func endRun(ctx context.Context, status control.Status) error {
	mounted := func() bool {
		_, err := mount.Find(status.MountPoint)
		return err == nil
	}
	var err error
	for deadline := time.Now().Add(stragglerTimeout); mounted(); {
		err = control.Unmount(ctx, status.MountPoint)
		if failure.CodeOf(err) != failure.Busy || time.Now().After(deadline) {
			break
		}
	}
	if mounted() {
		return failure.WithHint(err, "the volume stays mounted; when it is free, run: tdefs unmount %s", shellWord(status.MountPoint))
	}
	if status.Guard.Set {
		err = cmp.Or(err, mount.Unguard(status.MountPoint))
	}
	return err
}

package daemon

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/daemon/control"
	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/keeper"
	"github.com/tdefs/tdefs/internal/mount"
	"github.com/tdefs/tdefs/keys"
)

// ServeCommand is the hidden command that must call ServeBackground.
const ServeCommand = "internal-serve"

// The daemon's standard input gets the keys, after their length, and then the
// Config. The reply comes from its standard output. Both are gob, because JSON
// would alter a path that is not UTF-8. The keys are not, so that they can be wiped.
type reply struct {
	Status  control.Status
	Failure control.Failure
}

// Start runs Serve in a new process of this program, and returns once the
// mount answers, or with the daemon's error. The keys travel through a pipe.
// The daemon outlives the caller, and keeps none of its descriptors, its
// terminal, its working directory or the secrets in its environment.
//
// Cancelling ctx before Start returns asks the daemon to unmount.
func Start(ctx context.Context, config Config, set *keys.Set) (control.Status, error) {
	return StartWith(ctx, config, set, (*exec.Cmd).Start)
}

// StartWith is Start with the function that starts the process, which may
// choose another copy of tdefs, a cgroup and namespaces for it.
func StartWith(ctx context.Context, config Config, set *keys.Set, launch func(*exec.Cmd) error) (control.Status, error) {
	config, warnings, err := config.forBackground(set.Volume())
	if err != nil {
		return control.Status{}, err
	}
	program, err := os.Executable()
	if _, statErr := os.Stat(program); err != nil || statErr != nil {
		program = "/proc/self/exe" // works for a deleted file, but ps then shows "exe"
	}
	secret, err := set.MarshalBinary()
	if err != nil {
		return control.Status{}, err
	}
	defer clear(secret)
	input := slices.Concat(binary.NativeEndian.AppendUint32(nil, uint32(len(secret))), secret, encode(config))
	defer clear(input)
	// The arguments are only for ps.
	cmd := exec.Command(program, ServeCommand, config.Store, config.MountPoint)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = "/", daemonEnvironment(), &syscall.SysProcAttr{Setsid: true}
	cmd.Stdin = bytes.NewReader(input)
	answer, err := awaitReply(ctx, cmd, launch)
	answer.Warnings = append(warnings, answer.Warnings...)
	return answer, err
}

// forBackground makes the paths independent of the working directory, and
// chooses a log.
func (c Config) forBackground(volume keys.ID) (_ Config, warnings []string, err error) {
	if c.Store, err = mount.Resolve(c.Store); err != nil {
		return c, nil, fmt.Errorf("cannot open the store: %w", err)
	}
	if point, err := mount.Resolve(c.MountPoint); err == nil {
		c.MountPoint = point // otherwise the daemon says what is wrong with it
	}
	if c.LogFile == "" {
		if c.LogFile, err = backgroundLog(c.Store, volume, c.ReadOnly); err != nil {
			c.LogFile, warnings = "", []string{fmt.Sprintf("no log is kept: %v; name one with --log-file", err)}
		}
	}
	for _, path := range []*string{&c.MountPoint, &c.Keyring, &c.LogFile} {
		if *path != "" {
			if *path, err = filepath.Abs(*path); err != nil {
				return c, nil, err
			}
		}
	}
	return c, warnings, nil
}

func awaitReply(ctx context.Context, cmd *exec.Cmd, launch func(*exec.Cmd) error) (control.Status, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = launch(cmd)
	}
	if err != nil {
		return control.Status{}, fmt.Errorf("cannot start the daemon: %w", err)
	}
	stop := context.AfterFunc(ctx, func() { _ = cmd.Process.Signal(unix.SIGTERM) })
	var answer reply
	err = gob.NewDecoder(stdout).Decode(&answer)
	cancelled := !stop()
	if err == nil && answer.Failure.Err() == nil && !cancelled {
		go cmd.Wait() //nolint:errcheck // only so that a long-lived caller collects no zombies
		return answer.Status, nil
	}
	exit := cmd.Wait()
	if cancelled {
		return control.Status{}, ctx.Err()
	}
	if err = answer.Failure.Err(); err == nil {
		err = failure.New(failure.Failed, "the daemon ended before the mount was ready: %v", exit)
	}
	// Such as fusermount3's reason for refusing.
	if said := strings.TrimSpace(stderr.String()); said != "" {
		err = fmt.Errorf("%w: %s", err, said)
	}
	return control.Status{}, err
}

// daemonEnvironment leaves out all but what the runtime reads, since a key
// service's token is of no use to the daemon.
func daemonEnvironment() []string {
	kept := []string{"PATH", "TZ", "GOMAXPROCS", "GOGC", "GOMEMLIMIT", "GODEBUG", "GORACE", "GOCOVERDIR"}
	return slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return !slices.Contains(kept, name)
	})
}

// ServeBackground is the daemon's side of Start. It returns the exit code,
// having reported any error to Start or to the log.
func ServeBackground() int {
	// Such as a lock, or a pipe whose reader waits for its end. Go marks all
	// of its own descriptors close-on-exec, and an inherited one cannot be.
	for _, fd := range inheritable() {
		_ = unix.Close(fd)
	}
	config, secret, err := readRequest(os.Stdin)
	if err != nil {
		return refuseInternal(ServeCommand)
	}
	var out io.Writer = os.Stdout
	values := map[string][]byte{keptKeys: secret, keptDetached: {1}}
	err = keep(config, values, []string{config.Store, config.MountPoint}, func(status control.Status) {
		_ = gob.NewEncoder(out).Encode(reply{Status: status}) // the mount stays even if the caller has gone
		out = io.Discard
		detachStandardStreams()
	})
	if err != nil {
		_ = gob.NewEncoder(out).Encode(reply{Failure: control.FailureOf(err)}) // there is no one else to tell
	}
	return int(failure.CodeOf(err))
}

func readRequest(input io.Reader) (config Config, secret []byte, err error) {
	var length uint32
	if err := binary.Read(input, binary.NativeEndian, &length); err != nil || length > keeper.MaxValue {
		return config, nil, errors.Join(errors.New("malformed request"), err)
	}
	secret = make([]byte, length)
	if _, err = io.ReadFull(input, secret); err == nil {
		err = gob.NewDecoder(input).Decode(&config)
	}
	return config, secret, err
}

// refuseInternal returns the exit code for a hidden command that a user has typed.
func refuseInternal(command string) int {
	fmt.Fprintf(os.Stderr, "tdefs: %s is for tdefs's own use\nhint: use 'tdefs mount'\n", command)
	return int(failure.Usage)
}

// inheritable returns the descriptors, past the standard three, that an exec
// would leave open.
func inheritable() (fds []int) {
	entries, _ := os.ReadDir("/proc/self/fd") // without /proc, opening the store fails
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd > 2 && err == nil && flags&unix.FD_CLOEXEC == 0 {
			fds = append(fds, fd)
		}
	}
	return fds
}

func detachStandardStreams() {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	for fd := 0; err == nil && fd <= 2; fd++ {
		err = unix.Dup3(int(null.Fd()), fd, 0)
	}
	// The pipes lead only to Start, so keeping them would block nobody.
	if err = errors.Join(err, null.Close()); err != nil {
		slog.Warn("cannot close the standard streams", "error", err)
	}
}

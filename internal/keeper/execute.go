package keeper

import (
	"bytes"
	"encoding/gob"
	"fmt"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// pipeVariable tells a keeper that has executed a new program where to read its state.
const pipeVariable = "TDEFS_KEEPER_PIPE"

// carried is the state that a keeper takes through an exec.
type carried struct {
	Held        set
	Server, PID int
}

// execute makes this process run another program, so that whoever waits for it
// goes on waiting. It needs mu, and returns only if it fails.
func (k *Keeper) execute(program int) error {
	var state bytes.Buffer
	if err := gob.NewEncoder(&state).Encode(carried{k.held, k.server.fd, k.pid}); err != nil {
		return err
	}
	defer clear(state.Bytes())
	// Unlike a file in memory, a pipe is never swapped out.
	var pipe [2]int
	if err := unix.Pipe2(pipe[:], unix.O_NONBLOCK); err != nil {
		return err
	}
	defer closeFD(pipe[0])
	_, err := unix.FcntlInt(uintptr(pipe[1]), unix.F_SETPIPE_SZ, state.Len())
	if err == nil {
		_, err = unix.Write(pipe[1], state.Bytes())
	}
	closeFD(pipe[1])
	if err != nil {
		return err
	}
	k.setDescriptorFlags(0)
	defer k.setDescriptorFlags(unix.FD_CLOEXEC)
	env := append(slices.Clone(k.Commands.Env), fmt.Sprintf("%s=%d", pipeVariable, pipe[0]))
	return syscall.Exec(procPath(program), k.Commands.Keeper, env)
}

func (k *Keeper) afterExecute(pipe int) error {
	takeName()
	file := os.NewFile(uintptr(pipe), "pipe")
	defer file.Close() //nolint:errcheck // only read
	var state carried
	if err := gob.NewDecoder(file).Decode(&state); err != nil {
		return fmt.Errorf("%w: %w", ErrNotStarted, err)
	}
	k.held, k.server, k.pid = state.Held, &socket{fd: state.Server}, state.PID
	k.setDescriptorFlags(unix.FD_CLOEXEC)
	return nil
}

func (k *Keeper) setDescriptorFlags(flags int) {
	_, _ = unix.FcntlInt(uintptr(k.server.fd), unix.F_SETFD, flags) // it is open
	for _, it := range k.held {
		_, _ = unix.FcntlInt(uintptr(it.FD), unix.F_SETFD, flags) // a value has none
	}
}

package keeper

import (
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"fmt"
	"io"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// pipeVariable tells a keeper that has executed a new program where to read its state.
const pipeVariable = "TDEFS_KEEPER_PIPE"

// carried is the state that a keeper takes through an exec. The pipe gets its
// length, then it, and then the items' values. Those stay out of gob, whose
// buffers cannot be wiped and would keep a key past its prune.
type carried struct {
	Items       []carriedItem
	Server, PID int
}

type carriedItem struct {
	Name     string
	FD, Size int
}

// pack returns the state, for the caller to wipe.
func (k *Keeper) pack() ([]byte, error) {
	state := carried{Server: k.server.fd, PID: k.pid}
	var values [][]byte
	for name, it := range k.held {
		state.Items, values = append(state.Items, carriedItem{name, it.FD, len(it.Value)}), append(values, it.Value)
	}
	var head bytes.Buffer
	if err := gob.NewEncoder(&head).Encode(state); err != nil {
		return nil, err
	}
	length := binary.NativeEndian.AppendUint32(nil, uint32(head.Len()))
	return slices.Concat(append([][]byte{length, head.Bytes()}, values...)...), nil
}

func (k *Keeper) unpack(pipe io.Reader) error {
	var length uint32
	if err := binary.Read(pipe, binary.NativeEndian, &length); err != nil {
		return err
	}
	var state carried
	if err := gob.NewDecoder(io.LimitReader(pipe, int64(length))).Decode(&state); err != nil {
		return err
	}
	k.held, k.server, k.pid = set{}, &socket{fd: state.Server}, state.PID
	for _, it := range state.Items {
		value := make([]byte, it.Size)
		if _, err := io.ReadFull(pipe, value); err != nil {
			return err
		}
		k.held[it.Name] = item{value, it.FD}
	}
	return nil
}

// execute makes this process run another program, so that whoever waits for it
// goes on waiting. It needs mu, and returns only if it fails.
func (k *Keeper) execute(program int) error {
	state, err := k.pack()
	if err != nil {
		return err
	}
	defer clear(state)
	// Unlike a file in memory, a pipe is never swapped out.
	var pipe [2]int
	if err := unix.Pipe2(pipe[:], unix.O_NONBLOCK); err != nil {
		return err
	}
	defer closeFD(pipe[0])
	_, err = unix.FcntlInt(uintptr(pipe[1]), unix.F_SETPIPE_SZ, len(state))
	if err == nil {
		_, err = unix.Write(pipe[1], state)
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
	if err := k.unpack(file); err != nil {
		return fmt.Errorf("%w: %w", ErrNotStarted, err)
	}
	k.setDescriptorFlags(unix.FD_CLOEXEC)
	return nil
}

func (k *Keeper) setDescriptorFlags(flags int) {
	_, _ = unix.FcntlInt(uintptr(k.server.fd), unix.F_SETFD, flags) // it is open
	for _, it := range k.held {
		_, _ = unix.FcntlInt(uintptr(it.FD), unix.F_SETFD, flags) // a value has none
	}
}

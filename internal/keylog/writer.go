package keylog

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"
)

const (
	// writerName is the name under which this program does nothing but append to a log.
	writerName = "tdefs-key-log"
	// writerTimeout is how long a command waits for its record to be on the disk.
	writerTimeout = 3 * time.Second
)

// The writer is started here and not by a command, so that it works in any
// program that unlocks a keyring.
func init() {
	if len(os.Args) != 2 || os.Args[0] != writerName {
		return
	}
	lines, err := io.ReadAll(io.LimitReader(os.Stdin, maxFileSize))
	if err == nil {
		err = appendTo(os.Args[1], lines)
	}
	if err != nil {
		fmt.Fprint(os.Stderr, err)
		syscall.Exit(1)
	}
	syscall.Exit(0)
}

// toStore appends from another process. A thread that writes to a frozen file
// system cannot be interrupted, and would keep its own process from exiting. A
// writer that outlasts the wait is left to finish after the thaw.
func toStore(dir string, lines []byte) error {
	var said bytes.Buffer
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{writerName, dir}, Env: []string{}, Dir: "/",
		Stdin: bytes.NewReader(lines), Stderr: &said,
		// Ctrl-C at the next prompt must not lose the record.
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	done := make(chan error, 1)
	go func() { done <- cmd.Wait() }()
	select {
	case err := <-done:
		if err != nil {
			return errors.New(cmp.Or(said.String(), err.Error()))
		}
	case <-time.After(writerTimeout):
	}
	return nil
}

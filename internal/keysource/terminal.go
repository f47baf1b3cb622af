package keysource

import (
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/tdefs/tdefs/internal/escape"
	"github.com/tdefs/tdefs/keys"
)

// promptSignals are caught during a prompt: dying of one would leave the user's
// shell without echo.
var promptSignals = []os.Signal{unix.SIGINT, unix.SIGTERM, unix.SIGQUIT}

// terminal is the user's terminal, with the settings that it was found in.
type terminal struct {
	*os.File
	settings *unix.Termios
}

// openTerminal returns nil if nobody is there to answer. A process whose input
// and errors are both redirected is a script's, even if it has a terminal.
func openTerminal() *terminal {
	var paths []string
	if term.IsTerminal(unix.Stdin) {
		// The second serves a process that has no controlling terminal.
		paths = []string{"/dev/tty", "/proc/self/fd/0"}
	} else if term.IsTerminal(unix.Stderr) {
		paths = []string{"/dev/tty"}
	}
	for _, path := range paths {
		fd, err := unix.Open(path, unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
		if err != nil {
			continue
		}
		if settings, err := unix.IoctlGetTermios(fd, unix.TCGETS); err == nil {
			return &terminal{os.NewFile(uintptr(fd), path), settings}
		}
		_ = unix.Close(fd)
	}
	return nil
}

// close turns the echo back on, even after a command that was killed mid-prompt.
func (t *terminal) close() {
	// Setting them needlessly would stop a background job with SIGTTOU.
	if now, err := unix.IoctlGetTermios(int(t.Fd()), unix.TCGETS); err == nil && *now != *t.settings {
		_ = unix.IoctlSetTermios(int(t.Fd()), unix.TCSETS, t.settings)
	}
	_ = t.Close()
}

func (t *terminal) passphrase(ctx context.Context, r request) (fetched, error) {
	ctx, stop := signal.NotifyContext(ctx, promptSignals...)
	defer stop()
	// Echo goes off before the prompt shows, or a quick answer would be seen.
	quiet := *t.settings
	quiet.Lflag = quiet.Lflag&^unix.ECHO | unix.ICANON | unix.ISIG
	quiet.Iflag |= unix.ICRNL
	if err := unix.IoctlSetTermios(int(t.Fd()), unix.TCSETS, &quiet); err != nil {
		return fetched{}, fmt.Errorf("cannot turn the terminal's echo off: %w", err)
	}
	answer, err := t.ask(ctx, r.prompt())
	if err != nil {
		return fetched{}, err
	}
	defer clear(answer)
	secret, err := keys.Passphrase(answer)
	if err != nil || !r.fresh {
		return fetched{secret, formOfPassphrase(answer)}, err
	}
	again, err := t.ask(ctx, "Repeat it: ")
	if err != nil {
		return fetched{}, err
	}
	defer clear(again)
	if subtle.ConstantTimeCompare(answer, again) != 1 {
		return fetched{}, errors.New("the two passphrases differ")
	}
	return fetched{secret, formOfPassphrase(answer)}, nil
}

func (t *terminal) ask(ctx context.Context, prompt string) ([]byte, error) {
	fmt.Fprint(t, withoutControls(prompt))
	defer fmt.Fprintln(t)
	// Poll, so that no goroutine stays behind in a read after an interrupt.
	for fds := []unix.PollFd{{Fd: int32(t.Fd()), Events: unix.POLLIN}}; fds[0].Revents == 0; {
		if ctx.Err() != nil {
			return nil, errors.New("interrupted at the prompt")
		}
		if _, err := unix.Poll(fds, 100); err != nil && !errors.Is(err, unix.EINTR) {
			return nil, fmt.Errorf("cannot read the passphrase: %w", err)
		}
	}
	// A terminal hands over one whole line at a time, of at most 4096 bytes.
	line := make([]byte, 4096)
	defer clear(line)
	n, err := t.Read(line)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("cannot read the passphrase: %w", err)
	}
	if n == len(line) {
		return nil, errors.New("the passphrase is too long for a terminal: use a file")
	}
	return text(line[:n])
}

// withoutControls keeps a path from steering the terminal.
func withoutControls(s string) string { return escape.Text(s) }

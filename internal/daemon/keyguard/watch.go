package keyguard

import (
	"bytes"
	"encoding/binary"
	"errors"
	"log/slog"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/keys"
)

const (
	// Writes in the directory are left out: the daemon's log is there.
	directoryEvents = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE | unix.IN_DELETE_SELF | unix.IN_MOVE_SELF
	// The file's own watch also sees what is done through a link to it.
	fileEvents = unix.IN_MODIFY | unix.IN_CLOSE_WRITE | unix.IN_ATTRIB | unix.IN_DELETE_SELF | unix.IN_MOVE_SELF
)

// watch tells of changes to a keyring and its rescued copy, through inotify.
type watch struct {
	path    string
	fd      int
	events  *os.File // nil if inotify is not to be had
	changed chan struct{}
}

func newWatch(path string, log *slog.Logger) *watch {
	w := &watch{path: path, changed: make(chan struct{}, 1)}
	var err error
	if w.fd, err = unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK); err != nil {
		log.Warn("cannot watch the keyring, so it is polled; raise fs.inotify.max_user_instances", "error", err, "interval", retryInterval)
		return w
	}
	w.events = os.NewFile(uintptr(w.fd), "inotify")
	go w.read()
	return w
}

// arm watches the file that now has the keyring's name, and reports whether it can.
func (w *watch) arm() bool {
	if w.events == nil {
		return false
	}
	_, dirErr := unix.InotifyAddWatch(w.fd, filepath.Dir(w.path), directoryEvents)
	_, fileErr := unix.InotifyAddWatch(w.fd, w.path, fileEvents)
	return errors.Join(dirErr, fileErr) == nil
}

func (w *watch) close() {
	if w.events != nil {
		_ = w.events.Close() // only read
	}
}

func (w *watch) read() {
	buffer := make([]byte, 4<<10)
	for {
		n, err := w.events.Read(buffer)
		if err != nil {
			return
		}
		if w.concerns(buffer[:n]) {
			select {
			case w.changed <- struct{}{}:
			default:
			}
		}
	}
}

// concerns leaves out events for the directory's other names. One without a
// name is for the file or the directory itself, or says that events were lost.
func (w *watch) concerns(events []byte) bool {
	own := filepath.Base(w.path)
	for len(events) > 0 {
		// The fixed part of an event ends with the length of its name.
		end := unix.SizeofInotifyEvent + int(binary.NativeEndian.Uint32(events[unix.SizeofInotifyEvent-4:]))
		name := string(bytes.TrimRight(events[unix.SizeofInotifyEvent:end], "\x00"))
		if name == "" || name == own || name == own+keys.RescuedSuffix {
			return true
		}
		events = events[end:]
	}
	return false
}

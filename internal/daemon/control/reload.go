package control

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/keeper"
	"github.com/tdefs/tdefs/internal/mount"
	"github.com/tdefs/tdefs/internal/store"
)

// ReloadPath is where a reload is asked for. After the answer's header, the
// command sends a descriptor of its program: a path might mean another file, or
// none, to the daemon. The answer's body is a Failure.
const ReloadPath = "/reload"

// Reload hands the mount at path to the program that calls it, and returns the
// status of the new server. After an error, the old program goes on serving.
func Reload(ctx context.Context, path string) (Status, error) {
	m, err := mount.Find(path)
	if err != nil {
		return Status{}, err
	}
	store, err := store.Open(m.Source)
	if err != nil {
		return Status{}, err
	}
	defer store.Close() //nolint:errcheck // not locked
	before, err := Query(ctx, store)
	if errors.Is(err, ErrNoDaemon) || err == nil && before.Device != m.Device() {
		return before, failure.New(failure.Failed, "cannot reload %s: its daemon is dead, or belongs to another user", m.Point).
			WithHint("'tdefs status' tells which; a dead mount must be mounted again")
	}
	if err == nil {
		err = askForReload(ctx, store, before)
	}
	// A server that hung up may have handed over first.
	if err != nil && !IsHangUp(err) {
		return before, fmt.Errorf("cannot reload %s: %w", m.Point, err)
	}
	// No timeout: after a crash, the answer waits for the store's sync.
	after, err := Get[Status](ctx, NewClient(store.Dir()), "/status")
	if err != nil {
		return after, fmt.Errorf("cannot reload %s: %w", m.Point, err)
	}
	if after.Reloads == before.Reloads {
		return after, failure.New(failure.Failed, "cannot reload %s: a server died in the handover, and version %s serves the mount", m.Point, after.Version).
			WithHint("the log says why; the mount is unharmed")
	}
	return after, nil
}

func askForReload(ctx context.Context, store *store.Store, daemon Status) error {
	program, err := keeper.OwnProgram()
	if err != nil {
		return err
	}
	defer program.Close() //nolint:errcheck // only passed on
	conn, err := dial(ctx, store.Dir())
	if err != nil {
		return err
	}
	defer conn.Close() //nolint:errcheck // the answer has been read
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if _, err := fmt.Fprintf(conn, "POST %s HTTP/1.0\r\nContent-Length: 0\r\n\r\n", ReloadPath); err != nil {
		return err
	}
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return err
	}
	defer response.Body.Close() //nolint:errcheck // only read
	if response.StatusCode != http.StatusOK {
		return failure.New(failure.Failed, "it was mounted by tdefs %s, which cannot hand a mount over", daemon.Version).
			WithHint("stop the database, unmount and mount again; from then on, reload works")
	}
	if _, _, err := conn.WriteMsgUnix([]byte{0}, unix.UnixRights(int(program.Fd())), nil); err != nil {
		return err
	}
	var result Failure
	if err := json.NewDecoder(response.Body).Decode(&result); err != nil {
		return err
	}
	return result.Err()
}

// ReloadRequest is the daemon's side of Reload. Its connection is no longer the HTTP server's.
type ReloadRequest struct {
	Program *os.File
	conn    net.Conn
}

// AcceptReload reads a request for ReloadPath.
func AcceptReload(w http.ResponseWriter) (*ReloadRequest, error) {
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return nil, err
	}
	fd, err := receiveProgram(conn.(*net.UnixConn))
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return &ReloadRequest{os.NewFile(uintptr(fd), "program"), conn}, nil
}

func receiveProgram(conn *net.UnixConn) (int, error) {
	if _, err := io.WriteString(conn, "HTTP/1.0 200 OK\r\n\r\n"); err != nil {
		return -1, err
	}
	_ = conn.SetReadDeadline(time.Now().Add(AnswerTimeout)) // fails only on a closed socket
	rights := make([]byte, unix.CmsgSpace(4))
	_, n, _, _, err := conn.ReadMsgUnix(make([]byte, 1), rights)
	if err != nil {
		return -1, err
	}
	fd := keeper.Descriptor(rights[:n])
	if fd < 0 {
		return -1, errors.New("no program came with the request")
	}
	return fd, nil
}

// Answer ends the request.
func (r *ReloadRequest) Answer(err error) {
	_ = json.NewEncoder(r.conn).Encode(FailureOf(err)) // fails only if the command has gone
	_ = errors.Join(r.conn.Close(), r.Program.Close()) // nothing is buffered
}

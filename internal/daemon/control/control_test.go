package control

import (
	"errors"
	"net"
	"net/http"
	"os"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/internal/failure"
)

func newStore(t *testing.T) *os.File {
	dir, err := os.Open(t.TempDir())
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, dir.Close()) })
	return dir
}

func serve(t *testing.T, l net.Listener) {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /answer", func(w http.ResponseWriter, _ *http.Request) { WriteJSON(w, 42) })
	mux.HandleFunc("GET /error", func(w http.ResponseWriter, _ *http.Request) {
		WriteError(w, failure.New(failure.Busy, "100%% busy").WithHint("wait"))
	})
	server := &http.Server{Handler: mux}
	go server.Serve(OwnerOnly(l)) //nolint:errcheck // it ends with Close
	t.Cleanup(func() { testenv.Must(t, server.Close()) })
}

// asNobody runs f on a thread of another user, which ends with it.
func asNobody(t *testing.T, f func()) {
	testenv.NeedRoot(t)
	done := make(chan unix.Errno)
	go func() {
		runtime.LockOSThread()
		const unchanged = ^uintptr(0)
		_, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, unchanged, 65534, unchanged)
		if errno == 0 {
			f()
			_, _, errno = unix.RawSyscall(unix.SYS_SETRESUID, unchanged, 0, unchanged)
		}
		done <- errno
	}()
	if errno := <-done; errno != 0 {
		t.Fatal(errno)
	}
}

func TestRequests(t *testing.T) {
	for _, readOnly := range []bool{false, true} {
		store := newStore(t)
		client := NewClient(store)
		// What a killed daemon leaves.
		testenv.Must(t, unix.Mknodat(int(store.Fd()), SocketName, unix.S_IFSOCK|0o600, 0))
		if _, err := Get[int](t.Context(), client, "/answer"); !errors.Is(err, ErrNoDaemon) {
			t.Errorf("with a stale socket: %v", err)
		}
		l, err := Listen(store, readOnly)
		testenv.Must(t, err)
		serve(t, l)
		if n, err := Get[int](t.Context(), client, "/answer"); n != 42 {
			t.Errorf("got %d, %v", n, err)
		}
		_, err = Get[int](t.Context(), client, "/error")
		if got := FailureOf(err); got != (Failure{"100% busy", "wait", failure.Busy}) {
			t.Errorf("the error arrived as %+v", got)
		}
	}
}

func TestAnotherUserIsHungUpOn(t *testing.T) {
	l, err := Listen(newStore(t), true)
	testenv.Must(t, err)
	expectHangUp(t, l)
}

func TestOnAFullDiskTheSocketAdmitsOnlyItsOwner(t *testing.T) {
	testenv.NeedRoot(t)
	dir := testenv.TempDir(t)
	testenv.Must(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "nr_inodes=1,mode=0777"))
	store, err := os.Open(dir)
	testenv.Must(t, err)
	defer store.Close() //nolint:errcheck // only read
	l, err := Listen(store, false)
	if err != nil || !errors.Is(l.FileError, unix.ENOSPC) {
		t.Fatalf("got %v, and %v for the file", err, l.FileError)
	}
	expectHangUp(t, l)
	if n, err := Get[int](t.Context(), NewClient(store), "/answer"); n != 42 {
		t.Errorf("the owner got %d, %v", n, err)
	}
}

func expectHangUp(t *testing.T, l Socket) {
	var err error
	serve(t, l)
	var conn net.Conn
	asNobody(t, func() { conn, err = net.Dial("unix", l.Addr().String()) })
	testenv.Must(t, err)
	defer conn.Close()                                        //nolint:errcheck // already hung up on
	_, _ = conn.Write([]byte("GET /answer HTTP/1.0\r\n\r\n")) // the hang-up may come first
	if n, err := conn.Read(make([]byte, 100)); n > 0 || err == nil {
		t.Errorf("another user got %d bytes of an answer", n)
	}
}

func TestAnotherUsersListenerIsNoDaemon(t *testing.T) {
	store := newStore(t)
	var st unix.Stat_t
	testenv.Must(t, unix.Fstat(int(store.Fd()), &st))
	var l net.Listener
	var err error
	asNobody(t, func() { l, err = net.Listen("unix", abstractName(&st)) })
	testenv.Must(t, err)
	serve(t, l)
	if _, err := Get[int](t.Context(), NewClient(store), "/answer"); !errors.Is(err, ErrNoDaemon) {
		t.Errorf("got %v, want ErrNoDaemon", err)
	}
}

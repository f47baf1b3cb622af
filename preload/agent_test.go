package preload_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"hash/fnv"
	"io"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/dev/child"
	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/internal/lease"
)

const block = 8192

// An agent is a running test/agent.c.
type agent struct {
	*child.Process
	t   *testing.T
	in  io.Writer
	out *bufio.Reader
}

type answer struct {
	result int64
	errno  unix.Errno
	extra  uint64 // a hash of what was read, or a modification time
}

// preloaded starts an agent with the library, and ordinary one without.
func preloaded(t *testing.T, tc toolchain, as ...*syscall.SysProcAttr) *agent {
	t.Helper()
	return startAgent(t, tc, tc.preload(t), as)
}

func ordinary(t *testing.T) *agent {
	t.Helper()
	return startAgent(t, glibc, "", nil)
}

func startAgent(t *testing.T, tc toolchain, preload string, as []*syscall.SysProcAttr) *agent {
	t.Helper()
	cmd := exec.Command(tc.program(t, "agent"))
	cmd.Env = []string{"LD_PRELOAD=" + preload, "ASAN_OPTIONS=detect_leaks=0"}
	cmd.Stderr = os.Stderr
	if len(as) > 0 {
		cmd.SysProcAttr = as[0]
	}
	in, err := cmd.StdinPipe()
	testenv.Must(t, err)
	out, err := cmd.StdoutPipe()
	testenv.Must(t, err)
	return &agent{Process: testenv.Start(t, cmd), t: t, in: in, out: bufio.NewReader(out)}
}

func (a *agent) send(verb, path string, numbers ...int64) {
	a.t.Helper()
	var n [5]int64
	copy(n[:], numbers)
	_, err := fmt.Fprintln(a.in, verb, n[0], n[1], n[2], n[3], n[4], path)
	testenv.Must(a.t, err)
}

func (a *agent) receive() (r answer) {
	a.t.Helper()
	if _, err := fmt.Fscanln(a.out, &r.result, &r.errno, &r.extra); err != nil {
		a.t.Fatalf("the agent gave no answer: %v", err)
	}
	return r
}

func (a *agent) try(verb string, numbers ...int64) answer {
	a.t.Helper()
	a.send(verb, "", numbers...)
	return a.receive()
}

// good fails the test if a call failed, or changed errno though it succeeded.
func (a *agent) good(verb string, r answer) answer {
	a.t.Helper()
	if r.result < 0 || r.errno != 0 {
		a.t.Fatalf("%s returned %d with errno %d (%v)", verb, r.result, r.errno, r.errno)
	}
	return r
}

func (a *agent) do(verb string, numbers ...int64) int64 {
	a.t.Helper()
	return a.good(fmt.Sprint(verb, numbers), a.try(verb, numbers...)).result
}

func (a *agent) open(path string, flags int64) int64 {
	a.t.Helper()
	a.send("open", path, flags)
	return a.good("open "+path, a.receive()).result
}

// warm makes enough calls for the library to ask for a lease, however often it was refused.
func (a *agent) warm(fd int64) {
	a.t.Helper()
	for range 40 {
		a.do("advise", fd, 0, 1, unix.FADV_WILLNEED)
	}
}

// leased creates a file of one block, and has a lease on it.
func (a *agent) leased(v *testenv.Volume, name string) int64 {
	a.t.Helper()
	fd := a.open(v.Path(name), unix.O_RDWR|unix.O_CREAT)
	a.do("pwrite", fd, 0, block, 1)
	a.warm(fd)
	a.wantDirect(v, 1, func() { a.do("pwrite", fd, 0, block, 1) })
	return fd
}

// wantDirect checks how many reads and writes go direct while do runs.
func (a *agent) wantDirect(v *testenv.Volume, want int64, do func()) {
	a.t.Helper()
	before := stats(a.t, v)
	do()
	after := stats(a.t, v)
	if got := after.DirectReads + after.DirectWrites - before.DirectReads - before.DirectWrites; got != want {
		a.t.Fatalf("%d calls went direct, want %d", got, want)
	}
}

// wantRead reads with the given verb, and compares.
func (a *agent) wantRead(verb string, want []byte, numbers ...int64) {
	a.t.Helper()
	r := a.good(fmt.Sprint(verb, numbers), a.try(verb, numbers...))
	hash := fnv.New64a()
	_, _ = hash.Write(want) // never fails
	if r.result != int64(len(want)) || r.extra != hash.Sum64() {
		a.t.Fatalf("%s%v read %d bytes that differ from the %d expected", verb, numbers, r.result, len(want))
	}
}

// pattern returns what the agent writes for a seed.
func pattern(length, seed int64) []byte {
	p, state := make([]byte, length), uint32(seed)
	for i := range p {
		state = state*1664525 + 1013904223
		p[i] = byte(state >> 24)
	}
	return p
}

func directVolume(t *testing.T, initArgs ...string) *testenv.Volume {
	t.Helper()
	v := testenv.NewVolume(t, initArgs...)
	v.Mount("--preload")
	return v
}

type daemonStatus struct {
	PID     int    `json:"pid"`
	Metrics string `json:"metrics"`
	lease.Stats
}

func stats(t *testing.T, v *testenv.Volume) daemonStatus {
	t.Helper()
	var status struct{ Daemon daemonStatus }
	testenv.Must(t, json.Unmarshal([]byte(testenv.Tdefs(t, "status", "--quick", "--json", v.Dir)), &status))
	return status.Daemon
}

func wantContent(t *testing.T, path string, want []byte) {
	t.Helper()
	got, err := os.ReadFile(path)
	testenv.Must(t, err)
	if string(got) != string(want) {
		t.Fatalf("%s has %d bytes that differ from the %d expected", path, len(got), len(want))
	}
}

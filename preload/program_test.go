package preload_test

import (
	"bytes"
	"debug/elf"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/cryptfile"
	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/internal/keysource"
	"github.com/tdefs/tdefs/internal/proc"
	"github.com/tdefs/tdefs/keys"
	"github.com/tdefs/tdefs/tweak"
)

// storedFiles returns the agent's descriptors of regular files outside the mount, as paths in /proc.
func storedFiles(t *testing.T, a *agent, v *testenv.Volume) (found []string) {
	t.Helper()
	var store unix.Stat_t
	testenv.Must(t, unix.Stat(v.Store, &store))
	paths, err := filepath.Glob(proc.Path(a.Pid(), "fd/*"))
	testenv.Must(t, err)
	for _, path := range paths {
		var st unix.Stat_t
		if filepath.Base(path) != "2" && unix.Stat(path, &st) == nil && st.Dev == store.Dev && st.Mode&unix.S_IFMT == unix.S_IFREG {
			found = append(found, path)
		}
	}
	return found
}

func storedFD(t *testing.T, a *agent, v *testenv.Volume) int64 {
	t.Helper()
	found := storedFiles(t, a, v)
	if len(found) != 1 {
		t.Fatalf("the agent holds %v, want one stored file", found)
	}
	fd, err := strconv.ParseInt(filepath.Base(found[0]), 10, 64)
	testenv.Must(t, err)
	return fd
}

func TestEverythingWorksWithoutALease(t *testing.T) {
	t.Parallel()
	for name, setUp := range map[string]func(*testing.T) (*testenv.Volume, *agent){
		"ordinary mount": func(t *testing.T) (*testenv.Volume, *agent) { return testenv.MountedVolume(t), preloaded(t, glibc) },
		"CTR": func(t *testing.T) (*testenv.Volume, *agent) {
			return directVolume(t, testenv.CipherArgs("aes-256-ctr")...), preloaded(t, glibc)
		},
		"another release": func(t *testing.T) (*testenv.Volume, *agent) {
			return directVolume(t), startAgent(t, glibc, newer.library(t), nil)
		},
	} {
		t.Run(name, func(t *testing.T) {
			v, a := setUp(t)
			fd := a.open(v.Path("file"), unix.O_RDWR|unix.O_CREAT)
			a.wantDirect(v, 0, func() {
				for seed := range int64(20) {
					a.do("pwrite", fd, 0, block, seed)
					a.wantRead("pread", pattern(block, seed), fd, 0, block)
				}
			})
		})
	}
}

func TestReusedNumberNeverReachesTheOldFile(t *testing.T) {
	t.Parallel()
	v := directVolume(t)
	a := preloaded(t, glibc)
	plain := filepath.Join(testenv.TempDir(t), "plain")
	for name, replace := range map[string]func(fd int64){
		"unseen": func(fd int64) {
			a.do("rawclose", fd)
			a.send("rawopen", plain, unix.O_RDWR|unix.O_CREAT)
			a.good("open", a.receive())
		},
		"dup2": func(fd int64) { a.do("dup2", a.open(plain, unix.O_RDWR|unix.O_CREAT), fd) },
		"close_range": func(int64) {
			a.send("call", "close_range", 3, 1<<32-1)
			a.good("close_range", a.receive())
			for range 8 {
				a.open(plain, unix.O_RDWR|unix.O_CREAT)
			}
		},
	} {
		fd := a.leased(v, name)
		replace(fd)
		a.do("pwrite", fd, 0, block, int64(len(name)))
		wantContent(t, v.Path(name), pattern(block, 1))
		wantContent(t, plain, pattern(block, int64(len(name))))
		for _, held := range storedFiles(t, a, v) {
			if target, err := os.Readlink(held); target != plain {
				t.Errorf("after %s the agent still holds %s: %v", name, target, err)
			}
		}
	}
}

func TestProgramCanTakeALeasesNumber(t *testing.T) {
	t.Parallel()
	v := directVolume(t)
	for _, closer := range []string{"close", "rawclose"} {
		a := preloaded(t, glibc)
		a.do("limit", 500, 500)
		fd := a.leased(v, "file")
		number := storedFD(t, a, v)
		if r := a.try(closer, number); closer == "close" && r.errno != unix.EBADF {
			t.Errorf("closing a descriptor that the program never opened gave %+v", r)
		}
		a.do("dup2", a.open(v.Path("victim"), unix.O_RDWR|unix.O_CREAT), number)
		a.do("pwrite", fd, 0, block, 2)
		a.do("close", fd)
		if size := a.do("seek", number, 0, io.SeekEnd); size != 0 {
			t.Errorf("the library wrote %d bytes to the program's file", size)
		}
		wantContent(t, v.Path("file"), pattern(block, 2))
	}
}

func TestLeasesCostTheProgramNoDescriptor(t *testing.T) {
	t.Parallel()
	const limit = 160
	for _, hard := range []int64{limit, 4 * limit} {
		v := directVolume(t)
		a := preloaded(t, glibc)
		a.do("limit", limit, hard)
		var most int64
		for opened := 0; ; opened++ {
			a.send("open", v.Path(fmt.Sprint(opened)), unix.O_RDWR|unix.O_CREAT)
			r := a.receive()
			if r.errno == unix.EMFILE {
				break
			}
			for range 4 {
				a.do("pwrite", a.good("open", r).result, 0, block, 1)
			}
			if opened%8 == 0 {
				most = max(most, int64(len(storedFiles(t, a, v))))
			}
		}
		if want := min(hard/4, limit-20); most < want {
			t.Errorf("under a hard limit of %d there were at most %d leases, want %d", hard, most, want)
		}
		for _, path := range storedFiles(t, a, v) {
			if fd, _ := strconv.Atoi(filepath.Base(path)); fd < limit {
				t.Errorf("the program has run out of descriptors while the library has number %d", fd)
			}
		}
	}
}

func TestChildrenLeaveTheParentsLeaseAlone(t *testing.T) {
	t.Parallel()
	v := directVolume(t)
	a := preloaded(t, glibc)
	fd := a.leased(v, "file")
	for raw := range int64(2) {
		a.do("fork", raw)
		a.wantDirect(v, 0, func() { a.do("pwrite", fd, 0, block, 2) })
		a.warm(fd)
		a.wantDirect(v, 1-raw, func() { a.do("pwrite", fd, 0, block, 3) })
		a.do("exit")
		a.wantDirect(v, 1, func() { a.wantRead("pread", pattern(block, 3), fd, 0, block) })
	}
	a.do("spawn")
	a.wantDirect(v, 1, func() { a.do("pwrite", fd, 0, block, 4) })
}

func TestAsynchronousIOStopsDirectExtension(t *testing.T) {
	t.Parallel()
	v := directVolume(t)
	a := preloaded(t, glibc)
	fd := a.leased(v, "file")
	a.send("call", "io_uring_queue_init")
	a.receive()
	a.warm(fd)
	a.wantDirect(v, 1, func() {
		a.do("pwrite", fd, 0, block, 2)
		a.do("pwrite", fd, block, block, 2)
	})
}

// memory returns the agent's private memory: what a core dump would hold, and the rest.
func memory(t *testing.T, a *agent) (dumped, hidden []byte) {
	t.Helper()
	maps, err := os.ReadFile(proc.Path(a.Pid(), "smaps"))
	testenv.Must(t, err)
	mem, err := os.Open(proc.Path(a.Pid(), "mem"))
	testenv.Must(t, err)
	defer mem.Close() //nolint:errcheck // only read
	var region []byte
	for line := range strings.Lines(string(maps)) {
		var start, end int64
		var access string
		if n, _ := fmt.Sscanf(line, "%x-%x %s", &start, &end, &access); n == 3 {
			if region = nil; access == "rw-p" {
				region = make([]byte, end-start)
				_, err := mem.ReadAt(region, start)
				testenv.Must(t, err)
			}
		} else if strings.HasPrefix(line, "VmFlags:") && strings.Contains(line, " dd") {
			hidden = append(hidden, region...)
		} else if strings.HasPrefix(line, "VmFlags:") {
			dumped = append(dumped, region...)
		}
	}
	return dumped, hidden
}

func TestKeyStaysOutOfCoreDumpsAndIsWiped(t *testing.T) {
	t.Parallel()
	v := directVolume(t)
	a := preloaded(t, glibc)
	fd := a.leased(v, "file")
	a.do("pread", fd, 0, block)
	generation, key := fileKeys(t, v, "file")
	holds := func(memory, key []byte) bool {
		for at := 0; at < len(key); at += 16 {
			if bytes.Contains(memory, key[at:at+16]) {
				return true
			}
		}
		return false
	}
	dumped, hidden := memory(t, a)
	if holds(dumped, key) || !holds(hidden, key) || holds(append(dumped, hidden...), generation) {
		t.Errorf("the file's key is in dumped memory: %v, in hidden memory: %v; or the generation's is there", holds(dumped, key), holds(hidden, key))
	}
	a.do("close", fd)
	if dumped, hidden = memory(t, a); holds(append(dumped, hidden...), key) {
		t.Error("the key outlasts the close")
	}
}

func fileKeys(t *testing.T, v *testenv.Volume, name string) (generation, file []byte) {
	t.Helper()
	keyring, err := keys.Load(filepath.Join(v.Store, "keyring.json"))
	testenv.Must(t, err)
	text, err := os.ReadFile(v.KeyFile)
	testenv.Must(t, err)
	secret, err := keysource.ParseKeyFile(text)
	testenv.Must(t, err)
	unlocked, err := keyring.Unlock(t.Context(), secret)
	testenv.Must(t, err)
	set := unlocked.Set()
	stored, err := os.Open(v.Backing(name))
	testenv.Must(t, err)
	content, err := cryptfile.Open(cryptfile.OS(stored), set)
	testenv.Must(t, err)
	header, _ := content.Header()
	testenv.Must(t, content.Close())
	generation, _ = set.Key(header.Generation)
	file, err = tweak.FileKey(generation, header.Cipher, header.Volume, header.File)
	testenv.Must(t, err)
	return generation, file
}

func TestLibraryNeedsOnlyGlibc228(t *testing.T) {
	t.Parallel()
	for _, tc := range []toolchain{glibc, arm64} {
		library, err := elf.Open(tc.library(t))
		testenv.Must(t, err)
		symbols, err := library.ImportedSymbols()
		testenv.Must(t, err)
		testenv.Must(t, library.Close())
		for _, symbol := range symbols {
			var minor int
			if _, err := fmt.Sscanf(symbol.Version, "GLIBC_2.%d", &minor); err != nil || minor > 28 {
				t.Errorf("the %s build needs %s of %s", tc.name, symbol.Name, symbol.Version)
			}
		}
		if len(symbols) == 0 {
			t.Errorf("the %s build imports nothing", tc.name)
		}
	}
}

func TestPreloadCommand(t *testing.T) {
	t.Parallel()
	library := testenv.Library(t)
	show := []string{"--", "sh", "-c", `echo "$LD_PRELOAD"; exit 7`}
	run := func(binary string, args ...string) testenv.Result {
		cmd := exec.Command(binary, append(args, show...)...)
		cmd.Env = append(os.Environ(), "LD_PRELOAD=libm.so.6")
		return testenv.TryCommand(t, cmd)
	}
	v := testenv.NewVolume(t)
	for _, args := range [][]string{{"preload"}, {"run", "--preload", "--key-file", v.KeyFile, v.Store, v.Dir}} {
		if r := run(testenv.Binary(t), args...); r.Code != 7 || r.Stdout != "libm.so.6:"+library+"\n" {
			t.Errorf("%s gave %+v", args[0], r)
		}
	}
	if r := testenv.TryTdefs(t, "preload", "--", "no-such-program"); r.Code != 127 {
		t.Errorf("a missing program gave %+v", r)
	}
	// The loader would split this path, and complain in every process.
	spaced := filepath.Join(testenv.TempDir(t), "a b")
	testenv.Run(t, "mkdir", spaced)
	testenv.Run(t, "cp", testenv.Binary(t), library, spaced)
	if r := run(filepath.Join(spaced, "tdefs"), "preload"); r.Code != 7 || r.Stdout != "libm.so.6\n" || !strings.Contains(r.Stderr, "through the mount") {
		t.Errorf("an unusable library gave %+v", r)
	}
}

package restarttest

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// A scene is a directory with the files a and b, the empty directory d, and the
// directory e with a file in it. Each is held by a descriptor.
type scene struct {
	t    *testing.T
	dir  string
	held map[string]*os.File
}

func newScene(t *testing.T, dir string) *scene {
	s := &scene{t, dir, map[string]*os.File{}}
	for _, name := range []string{"", "d", "e"} {
		must(t, unix.Mkdir(s.at(name), 0o755))
		s.held[name] = open(t, s.at(name), unix.O_PATH)
	}
	for _, name := range []string{"a", "b", "e/f"} {
		must(t, s.create(name, unix.O_CREAT|unix.O_APPEND))
		_, err := s.held[name].Write(bytes.Repeat([]byte(name), 5001))
		must(t, err)
	}
	return s
}

func (s *scene) at(name string) string { return filepath.Join(s.dir, name) }

func (s *scene) create(name string, flags int) error {
	fd, err := unix.Open(s.at(name), flags|unix.O_RDWR|unix.O_CLOEXEC, 0o644)
	if err == nil {
		s.held[name] = os.NewFile(uintptr(fd), name)
	}
	return err
}

func (s *scene) rename(from, to string, flags uint) error {
	return unix.Renameat2(unix.AT_FDCWD, s.at(from), unix.AT_FDCWD, s.at(to), flags)
}

// close returns all that can be seen in the scene, and removes it.
func (s *scene) close() map[string]string {
	seen := map[string]string{}
	for name, file := range s.held {
		seen["held "+name] = describe(file)
		must(s.t, file.Close())
	}
	must(s.t, filepath.WalkDir(s.dir, func(path string, _ fs.DirEntry, err error) error {
		file := open(s.t, path, unix.O_PATH|unix.O_NOFOLLOW)
		seen[strings.TrimPrefix(path, s.dir)] = describe(file)
		return errors.Join(err, file.Close())
	}))
	must(s.t, os.RemoveAll(s.dir))
	return seen
}

var requests = map[string]func(*scene) error{
	"mkdir":   func(s *scene) error { return unix.Mkdir(s.at("new"), 0o750) },
	"mknod":   func(s *scene) error { return unix.Mkfifo(s.at("new"), 0o600) },
	"symlink": func(s *scene) error { return unix.Symlink("a", s.at("new")) },
	"link":    func(s *scene) error { return unix.Link(s.at("a"), s.at("d/new")) },
	"exclusive create and first write": func(s *scene) error {
		if err := s.create("new", unix.O_CREAT|unix.O_EXCL); err != nil {
			return err
		}
		_, err := s.held["new"].WriteString("content")
		return err
	},
	"unnamed file, then a name": func(s *scene) error {
		if err := s.create("d/.", unix.O_TMPFILE); err != nil {
			return err
		}
		return unix.Linkat(unix.AT_FDCWD, fmt.Sprintf("/proc/self/fd/%d", s.held["d/."].Fd()), unix.AT_FDCWD, s.at("new"), unix.AT_SYMLINK_FOLLOW)
	},
	"unlink": func(s *scene) error { return unix.Unlink(s.at("a")) },
	"unlink and close": func(s *scene) error {
		defer delete(s.held, "a")
		return errors.Join(unix.Unlink(s.at("a")), s.held["a"].Close())
	},
	"rmdir":                 func(s *scene) error { return unix.Rmdir(s.at("d")) },
	"refused rmdir":         func(s *scene) error { return unix.Rmdir(s.at("e")) },
	"rename":                func(s *scene) error { return s.rename("a", "d/new", unix.RENAME_NOREPLACE) },
	"rename over a file":    func(s *scene) error { return s.rename("a", "b", 0) },
	"rename of a directory": func(s *scene) error { return s.rename("e", "d", 0) },
	"exchange":              func(s *scene) error { return s.rename("a", "e", unix.RENAME_EXCHANGE) },
	"append": func(s *scene) error {
		_, err := s.held["a"].Write(bytes.Repeat([]byte("appended"), 40_000))
		return err
	},
	"shrink and grow": func(s *scene) error { return errors.Join(s.held["a"].Truncate(1001), s.held["a"].Truncate(9000)) },
	"punch": func(s *scene) error {
		return unix.Fallocate(int(s.held["a"].Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 5, 4500)
	},
}

func TestAKillAtEachStepOfARequestDoesNotShow(t *testing.T) {
	t.Parallel()
	disk := testenv.LoopFS(t, "ext4", 64<<20)
	r := newRigAt(t, disk.Dir)
	for name, request := range requests {
		plain := newScene(t, filepath.Join(disk.Dir, "plain"))
		wantErr := request(plain)
		want := plain.close()
		n := 1
		for ; ; n++ {
			s, server := newScene(t, r.Path("scene")), r.status().PID
			var err error
			killed := r.during(nth(n, func(s step) bool { return s.pid == server }), func() {
				err = request(s)
				// Unlike a close, this is waited for.
				must(t, unix.Statfs(r.Dir, new(unix.Statfs_t)))
			})
			if got := s.close(); !errors.Is(err, wantErr) || !maps.Equal(got, want) {
				t.Fatalf("%s, killed at step %d: %v, want %v\ngot  %q\nwant %q", name, n, err, wantErr, got, want)
			}
			if len(killed) == 0 {
				break
			}
			r.status(killed)
		}
		if t.Logf("%s: %d steps", name, n-1); n < 4 {
			t.Errorf("%s was not cut short often enough", name)
		}
		r.expectNoLeak()
	}
}

func TestARequestThatKillsEveryServerFailsAlone(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	file := open(t, r.Path("file"), unix.O_RDWR|unix.O_CREAT)
	done, bystander := make(chan struct{}), make(chan error)
	go func() {
		var err error
		for stop := false; !stop && err == nil; {
			select {
			case <-done:
				stop = true
			default:
				_, err = file.WriteAt([]byte("x"), 0)
			}
		}
		bystander <- err
	}()
	var err error
	killed := r.during(func(s step) bool { return s.call == unix.SYS_MKDIRAT }, func() { err = unix.Mkdir(r.Path("fatal"), 0o755) })
	close(done)
	must(t, <-bystander)
	if !errors.Is(err, unix.EIO) || len(killed) > 10 {
		t.Errorf("mkdir returned %v after %d kills", err, len(killed))
	}
	if status := r.status(killed); status.Restarts != len(killed) || !strings.Contains(r.log(), "every server that took it died") {
		t.Errorf("%d restarts for %d kills, or nothing in the log", status.Restarts, len(killed))
	}
	must(t, unix.Mkdir(r.Path("fatal"), 0o755))
}

func TestTheMountEndsIfNoServerCanStart(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	keeper := r.status().KeeperPID
	var err error
	r.during(func(s step) bool { return s.pid != keeper }, func() { err = unix.Statfs(r.Dir, new(unix.Statfs_t)) })
	if !errors.Is(err, unix.ECONNABORTED) && !errors.Is(err, unix.ENOTCONN) {
		t.Errorf("statfs returned %v", err)
	}
	testenv.Eventually(t, "the log", func() bool { return strings.Contains(r.log(), "gave up restarting") })
}

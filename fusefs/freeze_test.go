package fusefs_test

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/testenv"
	"golang.org/x/sys/unix"
)

// threadsWaiting counts the threads of this process that wait for a FUSE daemon.
func threadsWaiting(t *testing.T) (count int) {
	t.Helper()
	threads, err := os.ReadDir("/proc/self/task")
	must(t, err)
	for _, thread := range threads {
		if place, _ := os.ReadFile("/proc/self/task/" + thread.Name() + "/wchan"); strings.Contains(string(place), "request") || strings.HasPrefix(string(place), "fuse_") {
			count++
		}
	}
	return count
}

func TestReadsGoOnWhileTheDiskIsFrozen(t *testing.T) {
	const writers = 150
	fsfreeze := testenv.NeedProgram(t, "fsfreeze")
	disk := newDisk(t, 64<<20)
	v := testenv.NewVolumeAt(t, disk.Dir+"/store")
	v.Mount()
	content := pattern(1, 10_000)
	for i := range writers {
		must(t, os.Mkdir(v.Path(fmt.Sprint(i)), 0o755))
		must(t, os.WriteFile(v.Path(fmt.Sprint(i, "/f")), content, 0o644))
	}
	must(t, os.WriteFile(v.Path("unopened"), content, 0o644))
	remount(v)
	var files []*os.File
	for i := range writers {
		files = append(files, open(t, v.Path(fmt.Sprint(i, "/f")), os.O_RDWR))
	}
	// The kernel locks the page that is written, so none is the one that is read.
	changes := []func(f *os.File) error{
		func(f *os.File) error { _, err := f.WriteAt(content[8192:], 8192); return err },
		func(f *os.File) error { _, err := f.WriteAt(content[8192:8208], 8192); return err },
		func(f *os.File) error { _, err := f.WriteAt(content, 1<<20); return err },
		func(f *os.File) error { return f.Truncate(9000) },
		func(f *os.File) error { return unix.Fallocate(int(f.Fd()), 0, 0, 20_000) },
		func(f *os.File) error { return f.Chmod(0o600) },
		func(f *os.File) error { return os.Remove(f.Name()) },
		func(f *os.File) error { return os.Rename(f.Name(), f.Name()+"2") },
		func(f *os.File) error { return os.WriteFile(f.Name()+"2", nil, 0o644) },
	}

	var blocked sync.WaitGroup
	defer blocked.Wait()
	testenv.Run(t, fsfreeze, "--freeze", disk.Dir)
	defer testenv.Run(t, fsfreeze, "--unfreeze", disk.Dir)
	for i, f := range files {
		blocked.Go(func() {
			if err := changes[i%len(changes)](f); err != nil {
				t.Errorf("writer %d: %v", i, err)
			}
		})
	}
	testenv.Eventually(t, "the blocking of all writers", func() bool { return threadsWaiting(t) >= writers })

	var answered atomic.Bool
	blocked.Go(func() {
		defer answered.Store(true)
		for i, f := range files {
			got := make([]byte, 4096)
			// Without read-ahead, which would reach the written page.
			_ = unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_RANDOM)
			if _, err := f.ReadAt(got, 0); err != nil || !bytes.Equal(got, content[:4096]) {
				t.Errorf("reading file %d: %v", i, err)
			}
		}
		if got, err := os.ReadFile(v.Path("unopened")); err != nil || !bytes.Equal(got, content) {
			t.Errorf("reading a file by name: %v", err)
		}
	})
	testenv.Eventually(t, "the reads", answered.Load)
	testenv.Tdefs(t, "status", v.Dir)
}

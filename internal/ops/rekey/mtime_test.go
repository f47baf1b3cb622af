package rekey_test

import (
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// The time of a file's content outlasts any number of re-keys, but no change.
func TestModificationTimes(t *testing.T) {
	then, later := unix.Timespec{Sec: 1e9, Nsec: 42}, unix.Timespec{Sec: 1e9 + 5, Nsec: 123_456_789}
	v := testenv.NewVolumeAt(t, testenv.LoopFS(t, "ext4", 64*mib, "-I", "256").Dir+"/store")
	v.Mount()
	all := files{"idle": {1}, "open": {2}, "linked": {3}, "written": {4}, "cut": {5, 5}, "touched": {6}}
	all.write(t, v)
	for name := range all {
		must(t, unix.UtimesNano(v.Path(name), []unix.Timespec{then, then}))
	}
	held := open(t, v.Path("open"))
	run(t, v, 0, "rekey")
	var st unix.Statx_t
	must(t, unix.Statx(int(held.Fd()), "", unix.AT_EMPTY_PATH|unix.AT_STATX_FORCE_SYNC, unix.STATX_MTIME, &st))
	if st.Mtime.Sec != then.Sec {
		t.Errorf("the open file has the time %v", st.Mtime)
	}
	must(t, held.Close())
	must(t, os.Link(v.Path("linked"), v.Path("second name")))
	v.Unmount()
	run(t, v, 0, "rekey")

	v.Mount()
	start := time.Now().Add(-time.Minute).Unix()
	written := open(t, v.Path("written"))
	_, err := written.WriteAt([]byte{7}, 0)
	must(t, err)
	must(t, written.Close())
	must(t, os.Truncate(v.Path("cut"), 1))
	must(t, unix.UtimesNano(v.Path("touched"), []unix.Timespec{later, later}))
	v.Unmount()
	exported := testenv.TempDir(t) + "/plain"
	testenv.Tdefs(t, "export", "--key-file", v.KeyFile, v.Store, exported)
	v.Mount()
	for _, dir := range []string{v.Dir, exported} {
		for name, want := range map[string]unix.Timespec{"idle": then, "open": then, "linked": then, "second name": then, "touched": later} {
			if got := stat(t, dir+"/"+name).Mtim; got != want {
				t.Errorf("%s/%s has the time %v, want %v", dir, name, got, want)
			}
		}
		for _, name := range []string{"written", "cut"} {
			if got := stat(t, dir+"/"+name).Mtim; got.Sec < start {
				t.Errorf("%s/%s has changed, but has the time %v", dir, name, got)
			}
		}
	}
}

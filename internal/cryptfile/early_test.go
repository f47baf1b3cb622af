package cryptfile

import (
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAnEarlySyncStandsInOnlyForWhatItCovered(t *testing.T) {
	other, _ := syncedFile(t, randomBytes[:100])
	for _, c := range []struct {
		name     string
		between  func(*File)
		dataOnly bool
		want     []string
	}{
		{"nothing since", func(*File) {}, true, nil},
		{"fsync covers the attributes too", func(*File) {}, false, []string{"fsync"}},
		{"a write since", func(f *File) { mustWrite(t, f, randomBytes[:cell], 0) }, true, []string{"write 0 16", "fdatasync"}},
		{"a direct write to another file since", func(*File) {
			_, err := other.Watch().WriteAt(randomBytes[:cell], 0, Direct)
			must(t, err)
		}, true, []string{"fdatasync"}},
	} {
		f, d := syncedFile(t, randomBytes[:100])
		mustWrite(t, f, randomBytes[100:200], 100)
		f.SyncEarly()
		wantContent(t, mustOpen(t, diskHolding(d.durable)), randomBytes[:200])
		s := spyOn(f)
		c.between(f)
		must(t, f.Watch().Sync(c.dataOnly))
		if !slices.Equal(s.calls, c.want) {
			t.Errorf("%s: the calls were %q, want %q", c.name, s.calls, c.want)
		}
	}
}

func TestAFailedEarlySyncReachesTheApplication(t *testing.T) {
	f, d := syncedFile(t, randomBytes[:100])
	w := f.Watch()
	mustWrite(t, f, []byte("unsynced"), 0)
	failNextSync(d, 0)
	f.SyncEarly()
	f.SyncEarly() // this one succeeds
	if !f.Unsettled() {
		t.Error("the File may be dropped before anyone has heard of the failure")
	}
	wantErr(t, "the application's sync", w.Sync(true), unix.EIO)
}

package cryptfile

import (
	"errors"
	"testing"

	"golang.org/x/sys/unix"
)

func succeed() error { return nil }

func copied(t *testing.T, f *File) *Rewrite {
	t.Helper()
	rewrite, err := f.Rewrite(newDisk(newRandom(2)))
	must(t, err)
	must(t, rewrite.Copy(func(int64) error { return nil }))
	return rewrite
}

func TestFailedRenameLeavesTheOldFileInUse(t *testing.T) {
	f, d := syncedFile(t, randomBytes[:100])
	rewrite := copied(t, f)
	_, err := f.Rewrite(newDisk(newRandom(3)))
	wantErr(t, "a second rewrite", err, ErrRewriting)
	wantErr(t, "the swap", rewrite.Swap(func() error { return unix.ENOSPC }, succeed), unix.ENOSPC)
	must(t, rewrite.Close())

	mustWrite(t, f, randomBytes[100:200], 100)
	must(t, f.Sync())
	wantContent(t, mustOpen(t, diskHolding(d.durable)), randomBytes[:200])
}

func TestUnsyncedRenameClosesTheFile(t *testing.T) {
	f, _ := syncedFile(t, randomBytes[:100])
	rewrite := copied(t, f)
	wantErr(t, "the swap", rewrite.Swap(succeed, func() error { return errors.New("no sync") }), unix.EIO)
	must(t, rewrite.Close())

	_, err := f.WriteAt([]byte{1}, 0)
	wantErr(t, "a write", err, unix.EIO)
	wantErr(t, "a sync", f.Sync(), unix.EIO)
	if !f.Unsettled() {
		t.Error("the File may be dropped, and the failure with it")
	}
}

func TestSwapWaitsForAFailureToBeReported(t *testing.T) {
	f, d := syncedFile(t, randomBytes[:100])
	rewrite := copied(t, f)
	mustWrite(t, f, []byte("unsynced"), 0)
	failNextSync(d, 0)
	rename := func() error { return errors.New("renamed after a failed sync") }
	wantErr(t, "the swap", rewrite.Swap(rename, succeed), unix.EIO)
	wantErr(t, "the application's sync", f.Sync(), unix.EIO)
}

func TestSwapRefusesAChangeOfUnknownEffect(t *testing.T) {
	f, d := syncedFile(t, randomBytes[:1000])
	rewrite := copied(t, f)
	d.fault = fault{calls: 1, err: unix.EIO}
	wantErr(t, "the punch", f.Punch(0, 800), unix.EIO)
	wantErr(t, "the swap", rewrite.Swap(succeed, succeed), ErrChanged)
}

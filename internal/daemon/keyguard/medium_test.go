package keyguard_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// The keyring was put on a medium to keep it off the machine's disks.
func TestMediumTakenAwayIsNeverCopied(t *testing.T) {
	testenv.NeedRoot(t)
	for _, way := range []string{"flag", "link in the store", "flag and link"} {
		t.Run(way, func(t *testing.T) {
			stick, v := testenv.TempDir(t), testenv.NewVolume(t)
			testenv.Run(t, "mount", "-t", "tmpfs", "stick", stick)
			own, kept := filepath.Join(v.Store, "keyring.json"), filepath.Join(stick, "pg.keyring")
			testenv.Run(t, "mv", own, kept)
			path := map[string]string{"flag": kept, "link in the store": own, "flag and link": filepath.Join(t.TempDir(), "link")}[way]
			if path != kept {
				testenv.Must(t, os.Symlink(kept, path))
			}
			f := mounted(t, v, path, "--keyring", path)
			f.daemon()
			testenv.Eventually(t, "the medium's unmount", func() bool { return testenv.Try(t, "umount", stick).Code == 0 })
			check := func(when string) {
				if alarm := f.daemon().KeyringAlarm; alarm != nil {
					t.Errorf("%s: %v", when, alarm)
				}
			}
			check("in the first server")
			f.expect(0, "", "reload", f.Dir)
			check("after a reload")
			testenv.KillProcess(t, f.daemon().PID)
			check("after a crash")
			f.Unmount()
			for _, dir := range []string{stick, f.Store, filepath.Dir(path)} {
				f.wantNoCopy(dir)
			}
		})
	}
}

func TestLossBehindALinkIsRescued(t *testing.T) {
	v := testenv.NewVolume(t)
	own, kept := filepath.Join(v.Store, "keyring.json"), filepath.Join(filepath.Dir(v.Store), "pg.keyring")
	testenv.Must(t, errors.Join(os.Rename(own, kept), os.Symlink("../pg.keyring", own)))
	f := mounted(t, v, "")
	f.daemon()
	newest := f.read(kept)
	testenv.Must(t, os.Remove(kept))
	f.awaitRescue(newest)
}

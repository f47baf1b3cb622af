package docker_test

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

func TestRemoveDestroysTheKeyringFirst(t *testing.T) {
	p := runningPlugin(t)
	p.create("db")
	keyring, err := os.Open(p.store("db") + "/keyring.json")
	testenv.Must(t, err)
	defer keyring.Close() //nolint:errcheck // only read
	// An immutable file stops the removal in the data, as a crash would.
	testenv.Must(t, os.WriteFile(p.store("db")+"/data/stuck", nil, 0o600))
	chattr := testenv.NeedProgram(t, "chattr")
	testenv.Run(t, chattr, "+i", p.store("db")+"/data")
	p.remove("db")
	p.kill()

	left, err := filepath.Glob(p.root + "/*/data/stuck")
	if err != nil || len(left) != 1 {
		t.Fatalf("the data that is left: %q, %v", left, err)
	}
	if names, _ := filepath.Glob(p.root + "/*/*keyring*"); len(names) > 0 {
		t.Errorf("%q outlived the data", names)
	}
	if content, err := io.ReadAll(keyring); err != nil || len(bytes.Trim(content, "\x00")) > 0 {
		t.Errorf("the deleted keyring still holds %.40q, %v", content, err)
	}

	testenv.Run(t, chattr, "-i", filepath.Dir(left[0]))
	p.start()
	equal(t, "the number of volumes", len(p.names()), 0)
	p.awaitEmptyRoot()
}

func TestAnInterruptedCallLeavesNoVolume(t *testing.T) {
	p := runningPlugin(t)
	p.create("db")
	p.kill()
	// What is left by a crash just after Remove's rename, or just before Create's.
	testenv.Must(t, os.Rename(p.store("db"), p.store(".discard-crashed")))
	p.start()
	equal(t, "the number of volumes", len(p.names()), 0)
	p.awaitEmptyRoot()
}

func TestRemoveTouchesOnlyTheVolume(t *testing.T) {
	p := runningPlugin(t)
	outside := testenv.NewVolume(t)
	testenv.Must(t, os.Symlink(outside.Store, p.store("link")))
	testenv.Must(t, os.MkdirAll(p.store("plain")+"/data", 0o700))
	p.unchangedBy(func() {
		for _, name := range []string{"link", "plain"} {
			p.refuses("no such volume", "Remove", request{Name: name})
			p.refuses("in the way", "Create", request{Name: name})
		}
	})

	p.create("db")
	equal(t, "the list", fmt.Sprint(p.names()), "[db]")
	testenv.Must(t, os.Symlink(outside.Store, p.store("db")+"/data/link"))
	testenv.Run(t, "cp", "-al", p.store("db"), p.dir+"/backup")
	p.remove("db")
	testenv.Tdefs(t, "key", "list", outside.Store)
	testenv.Tdefs(t, "key", "list", p.dir+"/backup")
}

// An engine forgets a volume for which Get fails.
func TestADamagedVolumeIsListedAndKept(t *testing.T) {
	p := runningPlugin(t)
	p.create("garbled")
	p.create("keyless")
	p.kill()
	testenv.Must(t, os.WriteFile(p.store("garbled")+"/keyring.json", []byte("{"), 0o600))
	testenv.Must(t, os.Remove(p.store("keyless")+"/keyring.json"))
	p.start()
	equal(t, "the list", fmt.Sprint(p.names()), "[garbled keyless]")
	for _, name := range p.names() {
		if p.status(name)["problem"] == "" {
			t.Errorf("no problem is shown for %s", name)
		}
		p.refuses("keyring", "Mount", request{Name: name, ID: "a"})
		p.remove(name)
	}
	p.awaitEmptyRoot()
}

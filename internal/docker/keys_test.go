package docker_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/internal/keylog"
)

func TestKeyUsesAreRecorded(t *testing.T) {
	p := runningPlugin(t)
	tenant := p.keyDir + "/tenant.key"
	testenv.Must(t, os.WriteFile(tenant, []byte(strings.Repeat("5a", 32)), 0o600))
	p.do("Create", request{Name: "db", Opts: opts{"key": "tenant"}})
	p.mount("db", "a")
	p.unmount("db", "a")
	testenv.Must(t, os.WriteFile(tenant, []byte(strings.Repeat("c3", 32)), 0o600))
	p.refuses("wrong secret", "Mount", request{Name: "db", ID: "a"})

	var got []string
	testenv.Eventually(t, "three records", func() bool {
		records, _, err := keylog.Read(p.store("db"))
		testenv.Must(t, err)
		got = nil
		for _, r := range records {
			got = append(got, fmt.Sprintf("%s %s %t", r.Command, r.Event, r.OK))
		}
		return len(got) >= 3
	})
	equal(t, "the key log", strings.Join(got, ", "), "docker-plugin create true, docker-plugin unlock true, docker-plugin unlock false")
}

func TestRemoveLeavesNoRescuedKeyring(t *testing.T) {
	p := runningPlugin(t)
	p.create("db")
	writeRow(t, p.mount("db", "a"))
	testenv.Must(t, os.Remove(p.store("db")+"/keyring.json"))
	p.unmount("db", "a")
	p.refuses("keyring.json.rescued", "Mount", request{Name: "db", ID: "a"})

	// Immutable data stops the removal half way, as a crash would.
	chattr := testenv.NeedProgram(t, "chattr")
	testenv.Run(t, chattr, "+i", p.store("db")+"/data")
	p.remove("db")
	left, err := filepath.Glob(p.root + "/*/data")
	if err != nil || len(left) != 1 {
		t.Fatalf("the data that is left: %q, %v", left, err)
	}
	testenv.Run(t, chattr, "-i", left[0])
	if names, _ := filepath.Glob(p.root + "/*/*keyring*"); len(names) > 0 {
		t.Errorf("%q outlived the volume", names)
	}
}

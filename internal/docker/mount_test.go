package docker_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"syscall"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// Any order of calls and restarts leaves the volume mounted exactly while some Mount has had no Unmount.
func TestCountsMatchAModel(t *testing.T) {
	p := runningPlugin(t)
	p.create("db")
	dir := p.mount("db", "a")
	writeRow(t, dir)
	counts, total := map[string]int{"a": 1}, 1
	random := rand.New(rand.NewPCG(5, 5))
	for step := range 80 {
		switch id, choice := []string{"a", "b", ""}[random.IntN(3)], random.IntN(10); {
		case choice < 3:
			equal(t, "the mount point", p.mount("db", id), dir)
			counts[id]++
			total++
		case choice < 9:
			p.unmount("db", id)
			if counts[id] > 0 {
				counts[id]--
				total--
			}
		default:
			p.kill()
			p.start()
		}
		if mounted := testenv.Mounted(t, dir); mounted != (total > 0) {
			t.Fatalf("step %d: mounted is %v with the counts %v", step, mounted, counts)
		}
		if total > 0 {
			checkRow(t, dir)
			equal(t, "the count", p.status("db")["mounts"], fmt.Sprint(total))
		}
	}
}

func TestConcurrentCalls(t *testing.T) {
	p := runningPlugin(t)
	var wg sync.WaitGroup
	for i := range 8 {
		wg.Go(func() {
			r := request{Name: fmt.Sprint("db", i%2), ID: fmt.Sprint(i)}
			equal(t, "Create's error", p.try("Create", r).Err, "")
			for range 3 {
				a := p.try("Mount", r)
				if a.Err != "" {
					t.Error(a.Err)
					return
				}
				if err := os.WriteFile(a.Mountpoint+"/"+r.ID, []byte(secret), 0o600); err != nil {
					t.Error(err)
				}
				equal(t, "Unmount's error", p.try("Unmount", r).Err, "")
			}
		})
	}
	wg.Wait()
	for _, name := range []string{"db0", "db1"} {
		equal(t, "the state", p.status(name)["state"], "unmounted")
		files, err := os.ReadDir(p.store(name) + "/data")
		testenv.Must(t, err)
		equal(t, "the number of files", len(files), 4)
	}
}

func TestAnOpenFileOutlivesThePlugin(t *testing.T) {
	p := runningPlugin(t)
	p.create("db")
	dir := p.mount("db", "a")
	row, err := os.Create(dir + "/row")
	testenv.Must(t, err)
	defer row.Close() //nolint:errcheck // closed below unless the test fails

	testenv.Must(t, syscall.Kill(p.process.Pid(), syscall.SIGTERM))
	testenv.Must(t, p.process.Wait(testenv.Timeout))
	_, err = row.WriteString(secret)
	testenv.Must(t, err)
	testenv.Must(t, row.Sync())

	// A volume that is already mounted needs no key.
	p.startWith()
	p.refuses("in use", "Remove", request{Name: "db"})
	checkRow(t, p.mount("db", "b"))
	p.unmount("db", "b")

	// A process on the host delays the unmount, but does not prevent it.
	p.unmount("db", "a")
	p.refuses("in use", "Remove", request{Name: "db"})
	testenv.Must(t, row.Sync())
	testenv.Must(t, row.Close())
	testenv.Eventually(t, "the unmount", func() bool { return !testenv.Mounted(t, dir) })
}

func TestOneVolumesDeathIsItsOwn(t *testing.T) {
	p := runningPlugin(t)
	p.create("dies")
	p.create("lives")
	dies, lives := p.mount("dies", "old"), p.mount("lives", "a")
	writeRow(t, dies)

	testenv.KillDaemon(t, p.daemonPid("dies"))
	testenv.Eventually(t, "the death to show", func() bool { return p.status("dies")["state"] == "dead" })
	equal(t, "a dead volume's path", p.do("Path", request{Name: "dies"}).Mountpoint, "")
	writeRow(t, lives)
	checkRow(t, lives)
	if os.WriteFile(dies+"/leak", []byte(secret), 0o600) == nil {
		t.Error("a write to the dead mount succeeded")
	}

	checkRow(t, p.mount("dies", "new"))
	p.unmount("dies", "old")
	checkRow(t, dies)
	p.unmount("dies", "new")
	p.remove("dies")
	p.unmount("lives", "a")
}

func TestUnmountByHandClearsTheCounts(t *testing.T) {
	p := runningPlugin(t)
	p.create("db")
	dir := p.mount("db", "forgotten")
	testenv.Tdefs(t, "unmount", dir)
	if os.WriteFile(dir+"/leak", []byte(secret), 0o600) == nil {
		t.Error("a write to the bare mount point succeeded")
	}
	p.mount("db", "a")
	p.unmount("db", "a")
	p.remove("db")
}

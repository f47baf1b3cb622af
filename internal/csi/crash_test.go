package csi_test

import (
	"errors"
	"flag"
	"math/rand/v2"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/dev/csirig"
	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/internal/mount"
)

var lives = flag.Int("lives", 6, "how many volumes TestEveryCallSurvivesAKill takes through their life")

func killDaemon(t *testing.T, c csirig.Claim) {
	t.Helper()
	testenv.KillDaemon(t, c.Daemon().PID)
	testenv.Eventually(t, "the mount to die", func() bool { return mount.Probe(c.Target) == mount.Dead })
}

func TestEveryCallSurvivesAKill(t *testing.T) {
	d := csirig.Running(t)
	random := rand.New(rand.NewPCG(1, 2))
	took := map[string]time.Duration{}
	cutShort := 0
	// The first life only times each call, so that the kills fall inside it.
	interrupt := func(name string, call func() error) {
		t.Helper()
		began := time.Now()
		if took[name] == 0 {
			testenv.Must(t, call())
			took[name] = time.Since(began)
			return
		}
		done := make(chan error)
		go func() { done <- call() }()
		time.Sleep(time.Duration(random.Float64() * float64(took[name])))
		d.Kill()
		if <-done != nil {
			cutShort++
		}
		d.Start()
		// A daemon that the killed driver started may hold the store for a moment.
		if err := call(); err != nil {
			t.Logf("%s, repeated: %v", name, err)
			testenv.Eventually(t, name+" to succeed", func() bool { return call() == nil })
		}
	}
	for life := range 2 + *lives {
		c := d.Claim("db")
		kind := "default "
		if life%2 == 1 {
			c.Parameters, kind = map[string]string{"fromSecret": "true"}, "secret "
		}
		interrupt(kind+"create", c.Create)
		if life%2 == 1 {
			c.Secret = map[string]string{"key": goodKey}
		}
		interrupt(kind+"publish", c.Publish)
		writeRow(t, c.Target)
		c.Size = 400 << 20
		interrupt("expand", c.Expand)
		interrupt("unpublish", c.Unpublish)
		testenv.Must(t, c.Publish())
		checkRow(t, c.Target)
		checkProblems(t, c)
		if usage, err := c.Bytes(); err != nil || usage.GetAvailable() < 380<<20 {
			t.Fatalf("after the expansion: %v, %v", usage, err)
		}
		testenv.Must(t, c.Unpublish())
		interrupt("delete", c.Delete)
		checkNothingLeft(t, d)
	}
	if t.Logf("%d calls were cut short", cutShort); cutShort == 0 {
		t.Error("no kill fell inside a call")
	}
}

func TestASyncedRowSurvivesTheNodesPowerCut(t *testing.T) {
	d, disk := onOwnDisk(t)
	c := d.Published("db")
	c.Size = 250 << 20
	testenv.Must(t, c.Expand())
	writeRow(t, c.Target)
	point := c.Daemon().MountPoint

	testenv.Must(t, disk.PowerCut())
	d.Kill()
	killDaemon(t, c)
	testenv.Must(t, errors.Join(unix.Unmount(c.Target, 0), unix.Unmount(point, 0), unix.Unmount(c.Path("store"), unix.MNT_DETACH)))
	testenv.Must(t, disk.Remount())

	d.Start()
	testenv.Must(t, c.Publish())
	checkRow(t, c.Target)
	if usage, err := c.Bytes(); err != nil || usage.GetAvailable() < 240<<20 {
		t.Errorf("the expansion was lost: %v, %v", usage, err)
	}
	testenv.Must(t, errors.Join(c.Unpublish(), c.Delete()))
}

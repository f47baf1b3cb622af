package csi_test

import (
	"testing"

	"github.com/tdefs/tdefs/internal/dev/csirig"
	"github.com/tdefs/tdefs/internal/dev/keyscan"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// The driver outlives prunes and volumes, and its memory is not locked.
func TestDriverKeepsNoMasterKey(t *testing.T) {
	d := csirig.Running(t)
	first := d.Published("db")
	second := first.ForPod("second")
	testenv.Must(t, second.Publish())
	key := keyscan.CurrentKey(t, first.Path("keyring.json"), d.KeyFile)
	if !keyscan.Holds(t, first.Daemon().KeeperPID, key) {
		t.Fatal("the scan misses the key in the keeper")
	}
	if keyscan.Holds(t, d.Process.Pid(), key) {
		t.Error("the driver holds the key")
	}
	testenv.Must(t, second.Unpublish())
	testenv.Must(t, first.Unpublish())
}

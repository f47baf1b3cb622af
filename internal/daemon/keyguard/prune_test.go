package keyguard_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/keyscan"
	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/internal/proc"
)

func TestPrunedKeyLeavesTheKeeper(t *testing.T) {
	testenv.NeedRoot(t)
	f := mounted(t, testenv.NewVolume(t), "")
	prune := func(when string) (pruned []byte) {
		pruned, keeper := keyscan.CurrentKey(t, f.keyring, f.KeyFile), f.daemon().KeeperPID
		if !keyscan.Holds(t, keeper, pruned) {
			t.Fatalf("%s, the scan misses the key in use", when)
		}
		f.expect(0, "", "key", "rotate", "--key-file", f.KeyFile, f.Store)
		f.expect(0, "Destroyed", "key", "prune", "--key-file", f.KeyFile, f.Store)
		testenv.Eventually(t, "the wiping of the key "+when, func() bool { return !keyscan.Holds(t, keeper, pruned) })
		return pruned
	}
	pruned := prune("in the first keeper")
	f.expect(0, "", "reload", f.Dir)
	if keyscan.Holds(t, f.daemon().PID, pruned) {
		t.Error("the server has a key that was pruned before the reload")
	}
	prune("after a reload")
}

func TestMemoryHoldsOnlyTheNewestKeyring(t *testing.T) {
	testenv.NeedRoot(t)
	f := mounted(t, testenv.NewVolume(t), "")
	pruned := f.daemon().Generation.String()
	f.expect(0, "", "key", "rotate", "--key-file", f.KeyFile, f.Store)
	f.expect(0, pruned, "key", "prune", "--key-file", f.KeyFile, f.Store)
	daemon := f.daemon()
	descriptors, _ := filepath.Glob(proc.Path(daemon.KeeperPID, "fd/*"))
	var held string
	for _, path := range descriptors {
		if name, _ := os.Readlink(path); strings.Contains(name, "memfd:tdefs-keyring") {
			held = string(f.read(path))
		}
	}
	if !strings.Contains(held, daemon.Generation.String()) || strings.Contains(held, pruned) {
		t.Errorf("of the generations, the memory should have %s and not %s", daemon.Generation, pruned)
	}
}

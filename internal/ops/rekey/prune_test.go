package rekey_test

import (
	"fmt"
	"log/slog"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/blockcipher"
	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/internal/ops/rekey"
	"github.com/tdefs/tdefs/internal/tree"
	"github.com/tdefs/tdefs/keys"
)

func TestPruneKeepsTheGenerationOfAnUnlinkedFile(t *testing.T) {
	for name, flags := range map[string]int{"read-only": os.O_RDONLY, "O_PATH": unix.O_PATH} {
		t.Run(name, func(t *testing.T) {
			v := testenv.MountedVolume(t)
			first := keyring(t, v).Current()
			files{"f": []byte("still here")}.write(t, v)
			held, err := os.OpenFile(v.Path("f"), flags, 0)
			must(t, err)
			t.Cleanup(func() { _ = held.Close() })
			must(t, os.Remove(v.Path("f")))
			run(t, v, 0, "rekey")
			wantText(t, run(t, v, 0, "key prune"), "Kept generation "+first.String()+", used by 1 file")
			if got, err := os.ReadFile(fmt.Sprint("/proc/self/fd/", held.Fd())); err != nil || string(got) != "still here" {
				t.Errorf("read %q, %v", got, err)
			}
			must(t, held.Close())
			testenv.Eventually(t, "the pruning", func() bool {
				run(t, v, 0, "key prune")
				return len(keyring(t, v).Generations()) == 1
			})
		})
	}
}

func TestAPrunedKeyLeavesEverySet(t *testing.T) {
	ring, err := keys.New(t.Context(), t.TempDir()+"/keyring", blockcipher.AES256XTS, keys.FileKey([32]byte(pattern(1, 32))))
	must(t, err)
	must(t, ring.Save(ring.Path()))
	data, err := os.Open(t.TempDir())
	must(t, err)
	defer func() { must(t, data.Close()) }()
	log := slog.New(slog.DiscardHandler)
	files, err := tree.New(data, ring.Set(), log)
	must(t, err)
	engine := &rekey.Engine{Tree: files, Log: log, Keyring: ring.Path()}

	first, sets := ring.Current(), []*keys.Set{ring.Set()}
	update := func(edit func(*keys.Edit) error, pruned ...keys.ID) {
		must(t, ring.Update(t.Context(), edit, func(set *keys.Set) error { return engine.Adopt(t.Context(), set, pruned) }))
		sets = append(sets, ring.Set(), files.Keys())
	}
	update(func(e *keys.Edit) error { _, err := e.Rotate(); return err })
	update(func(e *keys.Edit) error { return e.Prune(first) }, first)
	for i, set := range sets {
		if _, has := set.Key(first); has {
			t.Errorf("set %d still has the pruned key", i)
		}
	}
	if _, has := files.Keys().Key(ring.Current()); !has {
		t.Error("the current key is gone")
	}
}

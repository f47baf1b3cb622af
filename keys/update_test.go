package keys

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

func TestRevokedSecretAndOldKeyringOpenNoLaterGeneration(t *testing.T) {
	for name, revoke := range map[string]func(*Unlocked) error{
		"remove": func(u *Unlocked) error { return u.RemoveSlot(t.Context(), "bob") },
		"change": func(u *Unlocked) error { return u.ChangeSlot(t.Context(), "bob", carol) },
	} {
		t.Run(name, func(t *testing.T) {
			u := newKeyring(t, t.TempDir(), alice)
			testenv.Must(t, u.AddSlot(t.Context(), "bob", bob))
			old := mustUnlock(t, u.path, bob)
			private := old.credentials().private
			oldRoot := must(old.doc.Slots[1].openRoot(private, old.Volume()))

			// opens tries all that the old keyring gave bob on the present one.
			opens := func() bool {
				for _, s := range u.doc.Slots {
					if _, err := s.openRoot(private, u.Volume()); err == nil {
						return true
					}
				}
				_, err := u.doc.openGenerations(oldRoot)
				return err == nil
			}
			if rotate(t, u); !opens() {
				t.Fatal("control: the method fails even before the revocation")
			}
			testenv.Must(t, revoke(u))
			later := rotate(t, u)
			if opens() {
				t.Error("what the old keyring holds opens the new one")
			}
			_, err := unlockFile(t, u.path, bob)
			wantError(t, err, ErrWrongSecret, "")
			wantError(t, old.Update(t.Context(), addGeneration, nil), ErrWrongSecret, "changed or removed")
			laterKey, _ := u.Set().Key(later)
			if bytes.Contains(must(old.Set().MarshalBinary()), laterKey) {
				t.Error("the later generation reuses a key")
			}
		})
	}
}

func TestSlotRules(t *testing.T) {
	u := newKeyring(t, t.TempDir(), alice)
	ctx, first := t.Context(), u.Set()
	wantError(t, u.RemoveSlot(ctx, "default"), nil, "last slot")
	wantError(t, u.RemoveSlot(ctx, "bob"), nil, `no slot named "bob"`)
	wantError(t, u.ChangeSlot(ctx, "bob", bob), nil, `no slot named "bob"`)
	wantError(t, u.AddSlot(ctx, "default", bob), nil, "already exists")
	for _, name := range []string{"", " a", "a\n", "a\u2028b", "\xff", string(bytes.Repeat([]byte("x"), 65))} {
		wantError(t, u.AddSlot(ctx, name, bob), nil, "printable text")
	}

	testenv.Must(t, u.ChangeSlot(ctx, "default", carol))
	for i := 1; i < maxSlots; i++ {
		testenv.Must(t, u.AddSlot(ctx, fmt.Sprint(i), bob))
	}
	wantError(t, u.AddSlot(ctx, "more", bob), nil, "limit of 32 slots")
	testenv.Must(t, u.RemoveSlot(ctx, "default"))
	wantError(t, u.Reload(), ErrWrongSecret, "changed or removed")
	if !sameKeys(mustUnlock(t, u.path, bob).Set(), first) {
		t.Error("changing slots changed the generations")
	}
}

func TestRotateAndPrune(t *testing.T) {
	u := newKeyring(t, t.TempDir(), alice)
	testenv.Must(t, u.AddSlot(t.Context(), "bob", bob))
	first, second := u.Current(), rotate(t, u)
	prune := func(ids ...ID) error {
		return u.Update(t.Context(), func(e *Edit) error { return e.Prune(ids...) }, nil)
	}
	wantError(t, prune(first, second), nil, "current")
	wantError(t, prune(ID{1}), nil, "does not hold")
	if g := mustUnlock(t, u.path, bob).Generations(); len(g) != 2 || g[0].ID != first || g[0].Current || !g[1].Current {
		t.Fatalf("generations: %v", g)
	}
	testenv.Must(t, prune(first))
	if got := mustUnlock(t, u.path, bob).Set().Generations(); len(got) != 1 || got[0] != second {
		t.Errorf("generations after the prune: %v", got)
	}
}

func TestKeyringAtEveryLimitStillLoads(t *testing.T) {
	u := newKeyring(t, t.TempDir(), alice)
	testenv.Must(t, u.Update(t.Context(), func(e *Edit) error {
		for i := 1; i < maxSlots; i++ {
			s := e.doc.Slots[0]
			s.Name, s.Type = fmt.Sprintf("%064d", i), typeWrapped
			s.Params = must(json.Marshal(slotParams{Salt: randomKey(), Wrapped: make([]byte, maxWrappedSize)}))
			e.doc.Slots = append(e.doc.Slots, s)
		}
		for range maxGenerations - 1 {
			testenv.Must(t, addGeneration(e))
		}
		return nil
	}, nil))
	wantError(t, mustUnlock(t, u.path, alice).Update(t.Context(), addGeneration, nil), nil, "limit of 1024 generations")
}

func TestUnknownSlotTypeKeepsWorking(t *testing.T) {
	u := newKeyring(t, t.TempDir(), alice)
	testenv.Must(t, u.AddSlot(t.Context(), "token", bob))
	holder := mustUnlock(t, u.path, bob)
	const params = `{"credential":"<é>","rounds":[1,12345678901234567890]}`
	testenv.Must(t, u.Update(t.Context(), func(e *Edit) error {
		e.doc.Slots[1].Type, e.doc.Slots[1].Params, e.changed = "fido2", json.RawMessage(params), true
		return nil
	}, nil))

	testenv.Must(t, u.ChangeSlot(t.Context(), "default", carol))
	later := rotate(t, u)
	wantError(t, u.RemoveSlot(t.Context(), "default"), nil, "last slot")
	testenv.Must(t, holder.Reload())
	if s := holder.doc.Slots[1]; s.Type != "fido2" || string(s.Params) != params || holder.Set().Current() != later {
		t.Errorf("the slot became %s %s", s.Type, s.Params)
	}
}

func TestConcurrentUpdatesAllCount(t *testing.T) {
	path := newKeyring(t, t.TempDir(), alice).path
	const writers = 6
	var group sync.WaitGroup
	for i := range writers {
		u := mustUnlock(t, path, alice)
		group.Go(func() {
			// A slow disk may keep the lock for longer than an update waits.
			for err := ErrBusy; err != nil; {
				if err = u.AddSlot(t.Context(), fmt.Sprint(i), bob); err != nil && !errors.Is(err, ErrBusy) {
					t.Error(err)
					return
				}
			}
		})
	}
	group.Wait()
	if slots := mustUnlock(t, path, alice).Slots(); len(slots) != writers+1 {
		t.Errorf("slots: %v", slots)
	}
}

func TestDurableRunsAfterTheWriteAndUnderTheLock(t *testing.T) {
	u := newKeyring(t, t.TempDir(), alice)
	other := mustUnlock(t, u.path, alice)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	handOver := errors.New("the daemon has gone")
	err := u.Update(t.Context(), addGeneration, func(set *Set) error {
		if set.Current() == other.Current() || !sameKeys(set, mustUnlock(t, u.path, alice).Set()) {
			t.Error("the Set is not the new one on disk")
		}
		wantError(t, other.Update(cancelled, addGeneration, nil), ErrBusy, u.path)
		return handOver
	})
	wantError(t, err, handOver, "")
	if rotate(t, other); len(other.Generations()) != 3 {
		t.Errorf("generations: %v", other.Generations())
	}
}

func TestUpdateKeepsOwnerModeAndLink(t *testing.T) {
	testenv.NeedRoot(t)
	target := newKeyring(t, t.TempDir(), alice).path
	link := filepath.Join(t.TempDir(), "link")
	testenv.Must(t, errors.Join(os.Symlink(target, link), os.Chown(target, 1234, 5678), os.Chmod(target, 0o640)))
	current := rotate(t, mustUnlock(t, link, alice))
	if must(os.Readlink(link)) != target || must(Load(target)).Current() != current {
		t.Error("the update did not go to the link's target")
	}
	for path, mode := range map[string]os.FileMode{target: 0o640, target + lockSuffix: 0o600} {
		info := must(os.Stat(path))
		if stat := info.Sys().(*syscall.Stat_t); stat.Uid != 1234 || stat.Gid != 5678 || info.Mode() != mode {
			t.Errorf("%s: %d:%d %v", path, stat.Uid, stat.Gid, info.Mode())
		}
	}
}

func TestPlantedLinksAreNotWrittenThrough(t *testing.T) {
	victim := filepath.Join(t.TempDir(), "victim")
	testenv.Must(t, os.WriteFile(victim, []byte("precious"), 0o644))
	u := newKeyring(t, t.TempDir(), alice)

	testenv.Must(t, os.Symlink(victim, u.path+lockSuffix))
	wantError(t, u.Update(t.Context(), addGeneration, nil), syscall.ELOOP, lockSuffix)
	testenv.Must(t, os.Rename(u.path+lockSuffix, u.path+tempSuffix))
	rotate(t, u)
	testenv.Must(t, errors.Join(os.Remove(u.path), os.Symlink(victim, u.path)))
	wantError(t, restore(t, u, u.path), nil, "is a link")

	if got := must(os.ReadFile(victim)); string(got) != "precious" {
		t.Errorf("the link's target holds %q", got)
	}
	if entries := must(os.ReadDir(filepath.Dir(victim))); len(entries) != 1 {
		t.Errorf("beside the link's target: %v", entries)
	}
}

func restore(t *testing.T, backup *Unlocked, path string) error {
	_, err := backup.Restore(t.Context(), path, func(*Keyring) error { return nil })
	return err
}

func TestRestoreSparesWhatMayBeAnotherKeyring(t *testing.T) {
	backup, other := newKeyring(t, t.TempDir(), alice), newKeyring(t, t.TempDir(), bob)
	wantError(t, restore(t, backup, other.path), nil, "belongs to volume")
	forge(t, other.path, func(d tree) { d["version"] = 2 })
	wantError(t, restore(t, backup, other.path), ErrNewerFormat, "")
}

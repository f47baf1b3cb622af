package keys

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"strings"
	"testing"

	"github.com/tdefs/tdefs/blockcipher"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// localWrapper stands for a key service that holds this key.
type localWrapper [32]byte

func (w localWrapper) Wrap(_ context.Context, volume ID, key []byte) ([]byte, error) {
	return seal(w[:], key, volume[:]), nil
}

func (w localWrapper) Unwrap(_ context.Context, volume ID, wrapped []byte) ([]byte, error) {
	key, err := unseal(w[:], wrapped, volume[:])
	if err != nil {
		return nil, fmt.Errorf("%w: not mine", ErrWrongSecret)
	}
	return key, nil
}

func TestEachSecretOpensItsOwnSlot(t *testing.T) {
	cheapPassphrases(t)
	kinds := map[string]func(n byte) *Secret{
		"passphrase":   func(n byte) *Secret { return must(Passphrase([]byte{'p', 'a' + n})) },
		"key-file":     func(n byte) *Secret { return FileKey([32]byte{1, n}) },
		"key-command":  func(n byte) *Secret { return CommandKey([32]byte{2, n}) },
		"recovery":     func(n byte) *Secret { return newSecret(typeRecovery, bytes.Repeat([]byte{n}, 32)) },
		"wrap-command": func(n byte) *Secret { return Wrapped(localWrapper{3, n}) },
		"vault":        func(n byte) *Secret { return Vault(localWrapper{4, n}) },
	}
	u := newKeyring(t, t.TempDir(), alice)
	for kind, secret := range kinds {
		for n := range byte(2) {
			testenv.Must(t, u.AddSlot(t.Context(), fmt.Sprint(kind, n), secret(n)))
		}
	}
	for kind, secret := range kinds {
		for n := range byte(2) {
			got := mustUnlock(t, u.path, secret(n))
			if slot := must(got.FindSlot(got.Slot())); slot.Name != fmt.Sprint(kind, n) || slot.Type != kind || !sameKeys(got.Set(), u.Set()) {
				t.Errorf("%s %d opened %+v", kind, n, slot)
			}
		}
		_, err := unlockFile(t, u.path, secret(2))
		wantError(t, err, ErrWrongSecret, u.path)
	}
	mustUnlock(t, u.path, CommandKey([32]byte{1, 0}))
	mustUnlock(t, u.path, FileKey([32]byte{2, 0}))
}

func TestPassphraseAtFullCost(t *testing.T) {
	u := newKeyring(t, t.TempDir(), must(Passphrase([]byte("caf\u00e9"))))
	if cost := must(u.doc.Slots[0].parameters()).Argon2id; *cost != (argon2Cost{65536, 3, 4}) {
		t.Errorf("cost %+v", cost)
	}
	mustUnlock(t, u.path, must(Passphrase([]byte("cafe\u0301"))))
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	if held := memory.HeapSys - memory.HeapReleased; held >= 64<<20 {
		t.Errorf("the heap still holds %d MiB", held>>20)
	}
	_, err := Passphrase([]byte(" \t"))
	wantError(t, err, nil, "empty")
}

// faultyWrapper wraps with one function and unwraps with another.
type faultyWrapper struct{ wrap, unwrap func([]byte) []byte }

func (w faultyWrapper) Wrap(_ context.Context, _ ID, key []byte) ([]byte, error) {
	return w.wrap(key), nil
}

func (w faultyWrapper) Unwrap(_ context.Context, _ ID, wrapped []byte) ([]byte, error) {
	return w.unwrap(wrapped), nil
}

func TestFaultyWrapperMakesNoSlot(t *testing.T) {
	u := newKeyring(t, t.TempDir(), alice)
	for _, c := range []struct {
		wrap func([]byte) []byte
		text string
	}{
		{bytes.Clone, "in the clear"},
		{func(k []byte) []byte { return fmt.Appendf(nil, "% X\n", k) }, "in the clear"},
		{func(k []byte) []byte { return base64.StdEncoding.AppendEncode(nil, k) }, "in the clear"},
		{func([]byte) []byte { return nil }, "0 bytes"},
		{func([]byte) []byte { return make([]byte, 8193) }, "8193 bytes"},
		{func([]byte) []byte { return randomKey() }, "did not give back"},
	} {
		wantError(t, u.AddSlot(t.Context(), "kms", Wrapped(faultyWrapper{c.wrap, bytes.Clone})), nil, c.text)
	}
	if slots := must(Load(u.path)).Slots(); len(slots) != 1 {
		t.Errorf("slots: %v", slots)
	}
}

func TestRecoveryKeyToleratesHandwriting(t *testing.T) {
	secret, text := NewRecoveryKey()
	u := newKeyring(t, t.TempDir(), secret)
	for _, typed := range []string{
		text,
		strings.ToLower(text),
		strings.ReplaceAll(text, "-", ""),
		" " + strings.ReplaceAll(text, "-", " \u2013\r\n\u00a0") + "\t",
		strings.NewReplacer("0", "o", "1", "l", "V", "U").Replace(text),
		strings.ReplaceAll(text, "1", "I"),
	} {
		mustUnlock(t, u.path, must(ParseRecoveryKey(typed)))
		mustUnlock(t, u.path, must(Passphrase([]byte(typed))))
	}
	_, other := NewRecoveryKey()
	_, err := unlockFile(t, u.path, must(Passphrase([]byte(other))))
	wantError(t, err, ErrWrongSecret, "")
	_, err = unlockFile(t, u.path, must(Passphrase([]byte(text[1:]))))
	wantError(t, err, ErrWrongSecret, "55 characters, not 56")
}

func TestRecoveryKeyChecksumFindsEachSlip(t *testing.T) {
	// A fixed key, since a random one would meet the checksum once in many runs.
	digits := strings.ReplaceAll(goldenRecoveryKey, "-", "")
	for i := range digits {
		for _, r := range recoveryAlphabet {
			if typed := digits[:i] + string(r) + digits[i+1:]; typed != digits {
				_, err := ParseRecoveryKey(typed)
				wantError(t, err, ErrWrongSecret, "mistyped")
			}
		}
	}
	if _, err := ParseRecoveryKey("correct horse battery staple"); !errors.Is(err, ErrNotRecoveryKey) {
		t.Errorf("a passphrase gave %v", err)
	}
}

func TestNoKeyIsPrintedOrStored(t *testing.T) {
	slotKey := [32]byte(randomKey())
	secret := FileKey(slotKey)
	u := newKeyring(t, t.TempDir(), secret)
	out := bytes.NewBuffer(bytes.Clone(u.data))
	for _, value := range []any{u, *u, u.Set(), *u.Set(), struct{ hidden Set }{*u.Set()}, secret, *secret} {
		for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%x", "%d"} {
			fmt.Fprintf(out, verb, value)
		}
		slog.New(slog.NewTextHandler(out, nil)).Info("", "value", value)
		slog.New(slog.NewJSONHandler(out, nil)).Info("", "value", value)
	}
	master, _ := u.Set().Key(u.Current())
	for _, key := range [][]byte{slotKey[:], master, u.credentials().authKey} {
		for _, form := range []string{
			string(key), hex.EncodeToString(key), base64.RawStdEncoding.EncodeToString(key),
			strings.Trim(fmt.Sprintf("%d", key), "[]"), strings.TrimPrefix(fmt.Sprintf("%#v", key), "[]byte"),
		} {
			if strings.Contains(out.String(), form) {
				t.Errorf("found a key as %q", form)
			}
		}
	}
}

func TestSetCrossesAPipe(t *testing.T) {
	u := newKeyring(t, t.TempDir(), alice)
	first, second := u.Current(), rotate(t, u)
	data := must(u.Set().MarshalBinary())
	var got Set
	testenv.Must(t, got.UnmarshalBinary(data))
	if got.Volume() != u.Volume() || got.Cipher() != blockcipher.AES256XTS || got.Current() != second {
		t.Errorf("got %v, %v, %v", got.Volume(), got.Cipher(), got.Current())
	}
	wantError(t, new(Set).UnmarshalBinary(data[:len(data)-1]), nil, "malformed")
	wantError(t, new(Set).UnmarshalBinary(data[:setHeaderSize]), nil, "has no key")

	// Wiping what went in or came out must not reach the Set.
	clear(data)
	key, _ := got.Key(first)
	clear(key)
	if !sameKeys(&got, u.Set()) {
		t.Error("the keys changed")
	}
}

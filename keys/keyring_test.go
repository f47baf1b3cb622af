package keys

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

func TestLayoutOfTheTextDoesNotMatter(t *testing.T) {
	u := newKeyring(t, t.TempDir(), alice)
	testenv.Must(t, u.AddSlot(t.Context(), `Zoë <"&\> 鍵`, bob))
	for name, data := range map[string][]byte{
		"CRLF":               bytes.ReplaceAll(u.data, []byte("\n"), []byte("\r\n")),
		"byte-order mark":    append([]byte("\ufeff"), u.data...),
		"no last newline":    bytes.TrimSpace(u.data),
		"sorted and compact": must(json.Marshal(must(parseTree(u.data)))),
		"escaped":            bytes.ReplaceAll(u.data, []byte("ë"), []byte(`\u00eb`)),
	} {
		testenv.Must(t, os.WriteFile(u.path, data, 0o600))
		if got, err := unlockFile(t, u.path, bob); err != nil || !sameKeys(got.Set(), u.Set()) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestDamageIsNeverAWrongSecret(t *testing.T) {
	u := newKeyring(t, t.TempDir(), alice)
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		data, at := bytes.Clone(u.data), random.IntN(len(u.data)-1)
		if random.IntN(10) == 0 {
			data = data[:at]
		} else {
			data[at] ^= 1 << random.IntN(8)
		}
		k, err := parse(u.path, data)
		if errors.Is(err, ErrDamaged) || errors.Is(err, ErrNewerFormat) {
			continue
		}
		// Some flips, such as in the spare bits of base64, change no meaning.
		testenv.Must(t, err)
		if got, err := k.Unlock(t.Context(), alice); err != nil || !sameKeys(got.Set(), u.Set()) {
			t.Fatalf("damage at byte %d went unseen: %v", at, err)
		}
	}
}

func TestRefusedWithoutASecret(t *testing.T) {
	cheapPassphrases(t)
	cost := func(name string, value any) func(tree) {
		return func(d tree) { d.item("slots", 0).object("params").object("argon2id")[name] = value }
	}
	copies := func(d tree, n int) {
		var slots []any
		for i := range n {
			s := maps.Clone(d.item("slots", 0))
			s["name"] = fmt.Sprint(i)
			slots = append(slots, s)
		}
		d["slots"] = slots
	}
	for _, c := range []struct {
		edit func(tree)
		kind error
		text string
	}{
		{func(d tree) { d["version"], d["slots"] = 2, "reshaped" }, ErrNewerFormat, "version 2"},
		{func(d tree) { d["requires"] = []string{"quorum"} }, ErrNewerFormat, `feature "quorum"`},
		{func(d tree) { d["version"] = 0 }, ErrDamaged, "no version 0"},
		{func(d tree) { d["format"] = "other" }, ErrDamaged, "not a tdefs keyring"},
		{func(d tree) { d["cipher"] = "rot13" }, ErrDamaged, "rot13"},
		{func(d tree) { delete(d, "cipher") }, ErrDamaged, "no cipher"},
		{func(d tree) { d["current"] = ID{} }, ErrDamaged, "is not listed"},
		{func(d tree) { d["generations"] = slices.Repeat(d["generations"].([]any), 2) }, ErrDamaged, "listed twice"},
		{func(d tree) { d["generations"] = slices.Repeat(d["generations"].([]any), 1025) }, ErrDamaged, "limit is 1024"},
		{func(d tree) { d["slots"] = slices.Repeat(d["slots"].([]any), 2) }, ErrDamaged, "listed twice"},
		{func(d tree) { copies(d, 0) }, ErrDamaged, "0 slots"},
		{func(d tree) { copies(d, 33) }, ErrDamaged, "33 slots"},
		{func(d tree) { d.item("slots", 0)["name"] = "a\x1b[2J" }, ErrDamaged, "printable"},
		{func(d tree) { d.item("slots", 0)["type"] = "a\nb" }, ErrDamaged, "no valid type"},
		{func(d tree) { delete(d.item("slots", 0).object("params"), "argon2id") }, ErrDamaged, "no Argon2 parameters"},
		{cost("memory_kib", 1<<20+1), ErrDamaged, "Argon2 memory"},
		{cost("memory_kib", 1<<32+8), ErrDamaged, "Argon2 memory"},
		{cost("memory_kib", -1), ErrDamaged, "out of range"},
		{cost("passes", 1<<31), ErrDamaged, "Argon2 passes"},
		{cost("passes", 0), ErrDamaged, "Argon2 passes"},
		{cost("lanes", 256), ErrDamaged, "Argon2 lanes"},
		{cost("lanes", 0), ErrDamaged, "Argon2 lanes"},
		{func(d tree) { cost("memory_kib", 1<<20)(d); copies(d, 17) }, ErrDamaged, "in all"},
	} {
		u := newKeyring(t, t.TempDir(), must(Passphrase([]byte("open sesame"))))
		forge(t, u.path, c.edit)
		_, err := Load(u.path)
		wantError(t, err, c.kind, c.text)
	}
}

func TestLoadRefusesWhatIsNoKeyring(t *testing.T) {
	path := filepath.Join(t.TempDir(), "keyring.json")
	_, err := Load(path)
	wantError(t, err, fs.ErrNotExist, "no keyring")

	for content, text := range map[string]string{
		"":      "it is empty",
		"[]":    "not a JSON object",
		"null":  "not a tdefs keyring",
		"{} {}": "text follows",
		`{"a":`: "cut short",
		`{"a":` + string(bytes.Repeat([]byte("["), 500_000)): "not valid JSON",
	} {
		testenv.Must(t, os.WriteFile(path, []byte(content), 0o600))
		_, err = Load(path)
		wantError(t, err, ErrDamaged, text)
	}

	// Reading all of this would exhaust the memory.
	testenv.Must(t, os.Truncate(path, 1<<40))
	_, err = Load(path)
	wantError(t, err, ErrDamaged, "limit of 1 MiB")

	testenv.Must(t, os.Remove(path))
	testenv.Must(t, syscall.Mkfifo(path, 0o600))
	_, err = Load(path)
	wantError(t, err, nil, "not a regular file")
}

func TestMACCoversEveryMember(t *testing.T) {
	for name, edit := range map[string]func(tree){
		"cipher":           func(d tree) { d["cipher"] = "aes-128-ctr" },
		"current":          func(d tree) { d["current"] = d.item("generations", 0)["id"] },
		"fewer keys":       func(d tree) { d["generations"] = d["generations"].([]any)[1:] },
		"fewer slots":      func(d tree) { d["slots"] = d["slots"].([]any)[:1] },
		"slot name":        func(d tree) { d.item("slots", 1)["name"] = "eve" },
		"other public key": func(d tree) { d.item("slots", 1)["public_key"] = must(kem.GenerateKey()).PublicKey().Bytes() },
		"unknown member":   func(d tree) { d["extra"] = 1 },
		"no MAC":           func(d tree) { delete(d, "mac") },
	} {
		t.Run(name, func(t *testing.T) {
			u := newKeyring(t, t.TempDir(), alice)
			testenv.Must(t, u.AddSlot(t.Context(), "bob", bob))
			rotate(t, u)
			forge(t, u.path, edit)
			_, err := unlockFile(t, u.path, alice)
			wantError(t, err, ErrDamaged, "altered")
			wantError(t, u.Update(t.Context(), addGeneration, nil), ErrDamaged, "altered")
		})
	}
}

// The slots' public keys let anyone seal a root key, and so generations, of their own.
func TestOutsiderCannotPlantAGeneration(t *testing.T) {
	u := newKeyring(t, t.TempDir(), alice)
	planted := must(u.doc.clone().seal(randomKey(), map[ID][]byte{u.Current(): randomKey()}))
	testenv.Must(t, os.WriteFile(u.path, planted, 0o600))
	_, err := unlockFile(t, u.path, alice)
	wantError(t, err, ErrDamaged, "altered")
}

func TestSaveNeverOverwrites(t *testing.T) {
	u := newKeyring(t, t.TempDir(), alice)
	other := newKeyring(t, t.TempDir(), bob)
	wantError(t, other.Save(u.path), fs.ErrExist, u.path)
	mustUnlock(t, u.path, alice)
	if mode := must(os.Stat(u.path)).Mode(); mode != 0o600 {
		t.Errorf("mode %v", mode)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(must(os.ReadFile("testdata/format1.json")))
	f.Add([]byte(`{"format":"tdefs-keyring","version":1,"slots":[{"params":null}]}`))
	u := newKeyring(f, f.TempDir(), alice)
	f.Add(u.data)
	f.Fuzz(func(t *testing.T, data []byte) {
		// Correct the checksum, or no mutation would get as far as a slot.
		if doc, err := parseTree(data); err == nil && doc != nil {
			var tags struct{ MAC []byte }
			_ = json.Unmarshal(data, &tags)
			doc["checksum"] = checksum(must(body(data)), tags.MAC)
			data = must(json.Marshal(doc))
		}
		k, err := parse("fuzzed", data)
		if err != nil {
			if !errors.Is(err, ErrDamaged) && !errors.Is(err, ErrNewerFormat) {
				t.Fatalf("an error of no known kind: %v", err)
			}
			return
		}
		got, err := k.Unlock(t.Context(), alice)
		if err != nil && !errors.Is(err, ErrDamaged) && !errors.Is(err, ErrWrongSecret) {
			t.Fatalf("an error of no known kind: %v", err)
		}
		if err == nil && got.Volume() == u.Volume() && !bytes.Equal(got.body, u.body) {
			t.Fatal("an altered keyring was accepted")
		}
	})
}

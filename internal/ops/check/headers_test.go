package check_test

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"hash/crc32"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/internal/keysource"
	"github.com/tdefs/tdefs/internal/ops/check"
	"github.com/tdefs/tdefs/keys"
)

var must = testenv.Must

func TestMain(m *testing.M) { testenv.Main(m) }

// volumeWith returns an unmounted volume that holds the named files.
func volumeWith(t *testing.T, names ...string) *testenv.Volume {
	t.Helper()
	v, source := testenv.NewVolume(t), testenv.TempDir(t)
	for _, name := range names {
		must(t, os.WriteFile(filepath.Join(source, name), []byte(strings.Repeat("content ", 2000)), 0o600))
	}
	testenv.Tdefs(t, "import", "--key-file", v.KeyFile, source, v.Store)
	return v
}

// report runs tdefs check, and holds its exit code against what it found.
func report(t *testing.T, args ...string) *check.Report {
	t.Helper()
	r := testenv.TryTdefs(t, append([]string{"check", "--json"}, args...)...)
	var parsed check.Report
	if err := json.Unmarshal([]byte(r.Stdout), &parsed); err != nil {
		t.Fatalf("%v: %+v", err, r)
	}
	if want := 5 * min(1, parsed.Problems()); r.Code != want {
		t.Fatalf("want exit code %d: %+v", want, r)
	}
	return &parsed
}

// findings are the kinds of the unrepaired findings, by path.
type findings map[string]check.Kind

func (want findings) check(t *testing.T, r *check.Report) {
	t.Helper()
	got := findings{}
	for _, f := range r.Findings {
		if !f.Repaired {
			got[f.Path] = f.Kind
		}
	}
	if !maps.Equal(got, want) {
		t.Fatalf("got %+v, want %v", r.Findings, want)
	}
}

func read(t *testing.T, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	return content
}

func edit(t *testing.T, path string, change func([]byte)) {
	t.Helper()
	content := read(t, path)
	change(content)
	must(t, os.WriteFile(path, content, 0o600))
}

func flip(t *testing.T, path string, offsets ...int) {
	t.Helper()
	edit(t, path, func(b []byte) {
		for _, offset := range offsets {
			b[offset] ^= 0x40
		}
	})
}

func TestSoundStore(t *testing.T) {
	v := volumeWith(t, "a", "b", "cut")
	// What a power cut leaves of a new file is empty, not damaged.
	must(t, errors.Join(os.Truncate(v.Backing("cut"), 100), os.WriteFile(v.Backing("empty"), nil, 0o600),
		os.Symlink("/etc/passwd", v.Backing("link"))))
	keyring, err := keys.Load(filepath.Join(v.Store, "keyring.json"))
	must(t, err)
	for _, args := range [][]string{{v.Store}, {"--key-file", v.KeyFile, v.Store}} {
		r := report(t, args...)
		if len(r.Findings) > 0 || r.Files != 4 || r.Bytes != 32000 || r.Keyed != (len(args) > 1) ||
			!maps.Equal(r.Generations, map[keys.ID]int64{keyring.Current(): 2}) {
			t.Errorf("%v: got %+v", args, r)
		}
	}
	if r := testenv.TryTdefs(t, "check", "--key-file", testenv.NewKeyFile(t), v.Store); r.Code != 3 {
		t.Errorf("with a wrong key: %+v", r)
	}
}

func TestDamageIsNamedAndRepaired(t *testing.T) {
	v, other := volumeWith(t, "good", "first", "second", "both"), volumeWith(t, "foreign")
	originals := map[string]string{}
	for _, name := range []string{"first", "second"} {
		originals[name] = string(read(t, v.Backing(name)))
	}
	flip(t, v.Backing("both"), 70, 4096+70)
	must(t, errors.Join(os.Rename(other.Backing("foreign"), v.Backing("foreign")),
		os.WriteFile(v.Backing("plain\nname"), []byte("dropped in by hand"), 0o600)))
	flip(t, v.Backing("foreign"), 70) // a bad copy, but not this volume's to repair
	lasting := findings{"both": check.DamagedHeader, "foreign": check.OtherVolume, "plain\nname": check.NotEncrypted}
	for name := range lasting {
		originals[name] = string(read(t, v.Backing(name)))
	}

	for _, args := range [][]string{{v.Store}, {v.Store, "--key-file", v.KeyFile}} {
		edit(t, v.Backing("first"), func(b []byte) { clear(b[:4096]) })
		flip(t, v.Backing("second"), 4096+70)
		before, err := os.Stat(v.Backing("first"))
		must(t, err)
		all := findings{"first": check.BadHeaderCopy, "second": check.BadHeaderCopy}
		maps.Copy(all, lasting)
		all.check(t, report(t, args...))

		lasting.check(t, report(t, append(args, "--repair")...))
		for name, want := range originals {
			if string(read(t, v.Backing(name))) != want {
				t.Errorf("after the repair, %q is not as it should be", name)
			}
		}
		if after, err := os.Stat(v.Backing("first")); err != nil || !after.ModTime().Equal(before.ModTime()) {
			t.Errorf("the repair changed the file's time (%v)", err)
		}
	}
	text := testenv.TryTdefs(t, "check", v.Store).Stdout
	for _, want := range []string{"both: damaged-header: ", `plain\nname: not-encrypted: `, "to fix other-volume: ", "3 problems"} {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in\n%s", want, text)
		}
	}
}

// A checksum can be recomputed by anyone; only the key shows that a header was changed.
func TestOnlyAKeyFindsAChangedHeader(t *testing.T) {
	v := volumeWith(t, "changed", "newer")
	rewriteHeader(t, v.Backing("changed"), 70)
	rewriteHeader(t, v.Backing("newer"), 8)
	findings{"newer": check.NewerFormat}.check(t, report(t, v.Store))
	findings{"newer": check.NewerFormat, "changed": check.DamagedHeader}.check(t, report(t, "--key-file", v.KeyFile, v.Store))
}

// rewriteHeader changes a byte of both copies, and corrects their checksums.
func rewriteHeader(t *testing.T, path string, offset int) {
	edit(t, path, func(b []byte) {
		b[offset] ^= 0x40
		binary.LittleEndian.PutUint32(b[508:], crc32.Checksum(b[:508], crc32.MakeTable(crc32.Castagnoli)))
		copy(b[4096:], b[:512])
	})
}

func TestMissingGenerationAndKeyring(t *testing.T) {
	v := volumeWith(t, "file")
	path, outside := filepath.Join(v.Store, "keyring.json"), filepath.Join(testenv.TempDir(t), "keyring.json")
	must(t, os.WriteFile(outside, read(t, path), 0o600))

	keyring, err := keys.Load(path)
	must(t, err)
	unlocked, err := keysource.Source{KeyFile: v.KeyFile}.Unlock(t.Context(), keyring)
	must(t, err)
	must(t, unlocked.Update(t.Context(), func(e *keys.Edit) error {
		_, err := e.Rotate()
		return errors.Join(err, e.Prune(keyring.Current()))
	}, nil))
	want := findings{"file": check.MissingGeneration}
	want.check(t, report(t, v.Store))
	want.check(t, report(t, "--key-file", v.KeyFile, v.Store))
	findings{}.check(t, report(t, "--key-file", v.KeyFile, "--keyring", outside, v.Store))

	must(t, os.Truncate(path, 100))
	findings{"": check.DamagedKeyring}.check(t, report(t, v.Store))
	must(t, os.Remove(path))
	if r := report(t, v.Store); len(r.Findings) > 0 || !strings.Contains(strings.Join(r.Notes, "\n"), "no keyring") {
		t.Errorf("got %+v", r)
	}
}

func TestMountedStoreIsCheckedButNotRepaired(t *testing.T) {
	testenv.NeedFUSE(t)
	v := volumeWith(t, "file")
	flip(t, v.Backing("file"), 70)
	v.Mount()
	findings{"file": check.BadHeaderCopy}.check(t, report(t, v.Store))
	if r := testenv.TryTdefs(t, "check", "--repair", v.Store); r.Code != 4 {
		t.Errorf("got %+v", r)
	}
	v.Unmount()
	findings{}.check(t, report(t, "--repair", v.Store))
}

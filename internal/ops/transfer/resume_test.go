package transfer

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/store"
)

// published returns the regular files of a flat source that have a copy.
func published(t *testing.T, dir string) []string {
	entries, err := os.ReadDir(dir)
	must(t, err)
	var names []string
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), "file") {
			names = append(names, e.Name())
		}
	}
	return names
}

func flatTask(t *testing.T, op string) task {
	dir := scratch(t)
	k := newTask(t, op, dir, dir)
	for i := range 20 {
		put(t, k.Plain, fmt.Sprint("file", i), noise(uint64(i), 1000))
	}
	return k
}

func TestHardLinkGroupSurvivesResumes(t *testing.T) {
	dir := scratch(t)
	k := newTask(t, "move", dir, dir)
	put(t, k.Plain, "file0", noise(1, 50_000))
	const names = 6
	for i := 1; i < names; i++ {
		must(t, os.Link(filepath.Join(k.Plain, "file0"), filepath.Join(k.Plain, fmt.Sprint("file", i))))
	}
	want := plainState(t, k.Plain)
	// One name a run, until the last is left with a link count of one.
	for left := names - 1; left > 0; left-- {
		k.interrupt(t, "source deleted", 1)
		if got := published(t, k.Plain); len(got) != left {
			t.Fatalf("the source holds %v, want %d names", got, left)
		}
	}
	must(t, k.run(Options{}))
	k.checkDone(t, want)
}

func TestResumedMoveNeverReplacesACopy(t *testing.T) {
	k := flatTask(t, "move")
	want := plainState(t, k.Plain)
	k.interrupt(t, "source deleted", 3)
	name := published(t, k.data())[0]

	// A new file takes a moved one's place, with its very size and time.
	copied, err := os.Stat(filepath.Join(k.data(), name))
	must(t, err)
	put(t, k.Plain, name, make([]byte, 1000))
	impostor := filepath.Join(k.Plain, name)
	must(t, os.Chtimes(impostor, copied.ModTime(), copied.ModTime()))
	refused(t, k.run(Options{}), failure.Failed, "differ in content")
	must(t, os.Truncate(impostor, 0))
	refused(t, k.run(Options{}), failure.Failed, "is not a copy of")

	must(t, os.Remove(impostor))
	must(t, k.run(Options{}))
	k.checkDone(t, want)
}

func TestResumedImportFollowsAChangedSource(t *testing.T) {
	for _, op := range []string{"import", "move"} {
		t.Run(op, func(t *testing.T) {
			k := flatTask(t, "import")
			k.interrupt(t, "published", 5)
			names := published(t, k.data())
			in := func(i int) string { return filepath.Join(k.Plain, names[i]) }
			put(t, k.Plain, names[0], []byte("rewritten"))
			must(t, errors.Join(os.Remove(in(1)), os.Remove(in(2)), os.Mkdir(in(2), 0o700), os.Link(in(3), in(3)+"-link")))
			put(t, k.Plain, "new/file", []byte("new"))
			want := plainState(t, k.Plain)

			k.Op = op
			var warnings []string
			must(t, k.run(Options{Warn: func(w string) { warnings = append(warnings, w) }}))
			kept, _ := filepath.Glob(filepath.Join(k.Store, leftoverPrefix+"*", "file*"))
			if len(kept) != 2 || len(warnings) != 1 || !strings.Contains(warnings[0], filepath.Dir(kept[0])) {
				t.Fatalf("set aside %v, with warnings %q", kept, warnings)
			}
			must(t, os.RemoveAll(filepath.Dir(kept[0])))
			k.checkDone(t, want)
		})
	}
}

func TestResumedExportKeepsOtherData(t *testing.T) {
	k := flatTask(t, "move")
	want := plainState(t, k.Plain)
	must(t, k.run(Options{}))
	k.Op = "export"
	k.interrupt(t, "published", 5)
	for _, name := range []string{"stranger", published(t, k.Plain)[0]} {
		put(t, k.Plain, name, []byte("mine"))
		refused(t, k.run(Options{}), failure.Failed, name+" does not match")
		if got, err := os.ReadFile(filepath.Join(k.Plain, name)); string(got) != "mine" {
			t.Fatalf("%s holds %q, %v", name, got, err)
		}
		must(t, os.Remove(filepath.Join(k.Plain, name)))
	}

	other := newTask(t, "import", filepath.Dir(k.Plain), filepath.Dir(k.Store))
	other.Plain = k.Plain
	refused(t, other.run(Options{}), failure.Failed, "unfinished export")
	must(t, k.run(Options{}))
	k.checkDone(t, want)
}

func TestResumeNeedsTheSameSourceAndStore(t *testing.T) {
	k := flatTask(t, "move")
	want := plainState(t, k.Plain)
	k.interrupt(t, "source deleted", 3)

	other := flatTask(t, "move")
	refused(t, task{Op: "move", Plain: other.Plain, Store: k.Store}.run(Options{}), failure.Failed, "unfinished import of "+k.Plain)
	refused(t, task{Op: "import", Plain: k.Plain, Store: other.Store}.run(Options{}), failure.Failed, "half moved")
	refused(t, task{Op: "import", Plain: k.Plain, Store: k.Store}.run(Options{}), failure.Failed, "unfinished move")
	refused(t, task{Op: "export", Plain: other.Plain + "2", Store: k.Store}.run(Options{}), failure.Failed, "has not finished")

	// An empty directory in the source's place, as when its file system is not mounted.
	must(t, errors.Join(os.Rename(k.Plain, k.Plain+".real"), os.Mkdir(k.Plain, 0o700)))
	refused(t, k.run(Options{}), failure.Failed, "is not the directory from which")
	must(t, errors.Join(os.Remove(k.Plain), os.Rename(k.Plain+".real", k.Plain)))

	path := filepath.Join(k.Store, store.ImportName)
	good, err := os.ReadFile(path)
	must(t, err)
	first, _, _ := strings.Cut(string(good), "\n")
	for bad, words := range map[string]string{
		"":                                   "not a journal",
		"garbage":                            "not a journal",
		first:                                "not a journal",
		first + "\n" + `{"path":"Li4veA=="}`: "not a path in the tree", // ../x
		`{"version":2}`:                      "version 2",
	} {
		must(t, os.WriteFile(path, []byte(bad), 0o600))
		refused(t, k.run(Options{}), failure.Failed, words)
	}
	must(t, os.WriteFile(path, good, 0o600))
	must(t, k.run(Options{}))
	k.checkDone(t, want)
}

func TestSourceThatChangesIsNoticed(t *testing.T) {
	for _, c := range []struct{ op, step string }{
		{"import", "staged"}, {"import", "published"}, {"move", "copies synced"}, {"move", "names synced"},
	} {
		t.Run(c.op+" "+c.step, func(t *testing.T) {
			dir := scratch(t)
			k := newTask(t, c.op, dir, dir)
			put(t, k.Plain, "table", []byte("old"))
			path := filepath.Join(k.Plain, "table")
			var writeErr error
			err := k.run(Options{afterStep: nth(c.step, 1, func() { writeErr = os.WriteFile(path, []byte("newer"), 0o600) })})
			must(t, writeErr)
			refused(t, err, failure.Busy, "changed while")
			if got, err := os.ReadFile(path); string(got) != "newer" {
				t.Fatalf("the source holds %q, %v", got, err)
			}
		})
	}
}

func TestFileThatTurnsUpDuringAMoveIsNotLost(t *testing.T) {
	k := flatTask(t, "move")
	put(t, k.Plain, "sub/early", []byte("early"))
	var writeErr error
	err := k.run(Options{afterStep: nth("directory finished", 1, func() {
		writeErr = os.WriteFile(filepath.Join(k.Plain, "sub/late"), []byte("late"), 0o600)
	})})
	must(t, writeErr)
	refused(t, err, failure.Busy, "changed while")
	late := plainState(t, k.Plain)["sub/late"]
	must(t, k.run(Options{}))
	if got := storedState(t, k)["sub/late"]; got != late {
		t.Fatalf("got %+v, want %+v", got, late)
	}
}

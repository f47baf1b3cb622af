package main

import (
	"bytes"
	"encoding/json"
	"encoding/xml"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// smoke runs the benchmark at its smallest, and checks that it leaves three
// well-formed reports and nothing else.
func smoke(t *testing.T, args ...string) (report, error) {
	t.Helper()
	return smokeInto(t, t.TempDir(), args...)
}

func smokeInto(t *testing.T, out string, args ...string) (report, error) {
	t.Helper()
	testenv.NeedRoot(t)
	testenv.NeedFUSE(t)
	testenv.NeedProgram(t, "fio")
	dir := testenv.TempDir(t)
	o := mustParse(t, append([]string{"-profile", "smoke", "-dir", dir, "-out", out, "-tdefs", testenv.Binary(t)}, args...)...)
	var log bytes.Buffer
	runErr := benchmark(t.Context(), o, &log)
	t.Log(&log)

	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Errorf("left behind: %v, %v", left, err)
	}
	read := func(name string) []byte {
		text, err := os.ReadFile(filepath.Join(out, name))
		testenv.Must(t, err)
		return text
	}
	var rep report
	testenv.Must(t, json.Unmarshal(read("results.json"), &rep))
	if len(rep.Rows) != len(o.rows) {
		t.Fatalf("%d of %d rows were reported: %v", len(rep.Rows), len(o.rows), runErr)
	}
	var chart struct {
		Rectangles []struct{} `xml:"rect"`
	}
	testenv.Must(t, xml.Unmarshal(read("results.svg"), &chart))
	if len(chart.Rectangles) < 2 {
		t.Error("the chart has no bar")
	}
	for _, r := range rep.Rows {
		if !bytes.Contains(read("results.md"), []byte("| "+r.Title)) {
			t.Errorf("the tables lack %s", r.Name)
		}
	}
	return rep, runErr
}

// One row of each kind. "go run ./bench -profile smoke" runs them all.
func TestRows(t *testing.T) {
	testenv.NeedPostgres(t, 15)
	testenv.NeedProgram(t, "openssl")
	rep, err := smoke(t, "-contenders", "plain,tdefs",
		"-rows", "pg-rw-spills-8,pg-ro-spills-simple,pg-sort,fio-seqwrite-1,fio-coldread-4,cipher,import,rekey,backup-verify,rekey-write,page-cache")
	testenv.Must(t, err)
	for _, r := range rep.Rows {
		for _, m := range r.Metrics {
			if len(m.Scores) == 0 {
				t.Fatalf("%s has no scores", r.Name)
			}
			if s := m.Scores[len(m.Scores)-1]; s.Contender != tdefs || (s.Share == nil) != (m.Sense == peak) {
				t.Errorf("%s: %+v", r.Name, s)
			}
		}
	}
}

func TestFailedContenderDoesNotStopTheRest(t *testing.T) {
	testenv.NeedProgram(t, "gocryptfs")
	rep, err := smoke(t, "-contenders", "plain,gocryptfs", "-extra", "broken=/bin/false", "-rows", "fio-syncwrite-*", "-rounds", "2")
	if err == nil || !strings.Contains(err.Error(), "2 rows with errors") {
		t.Errorf("got %v", err)
	}
	for _, r := range rep.Rows {
		scores := r.Metrics[0].Scores
		if len(r.Errors) != 1 || !strings.HasPrefix(r.Errors[0], "broken: ") || len(scores) != 2 || scores[1].Share.Interval == nil {
			t.Errorf("%+v", r)
		}
	}
}

func TestResumeMeasuresOnlyWhatIsMissing(t *testing.T) {
	testenv.NeedProgram(t, "mkfs.xfs")
	out := t.TempDir()
	args := []string{"-contenders", "plain,tdefs", "-disk", "xfs", "-resume", "-rows"}
	_, err := smokeInto(t, out, append(args, "fio-syncwrite-1")...)
	testenv.Must(t, err)
	rep, err := smokeInto(t, out, append(args, "fio-syncwrite-*")...)
	testenv.Must(t, err)
	for i, want := range []run{rep.Earlier[0], rep.run} {
		if r := rep.Rows[i]; r.Disk != "xfs" || !r.Metrics[0].Scores[1].Run.Equal(want.Started) {
			t.Errorf("%+v is not of the run at %v", r, want.Started)
		}
	}
}

func TestDirectContenderMustGoDirect(t *testing.T) {
	testenv.Library(t) // it lands beside the binary
	// The loader only warns of a library that it cannot load.
	unusable := filepath.Join(t.TempDir(), "tdefs")
	testenv.Run(t, "cp", testenv.Binary(t), unusable)
	testenv.Must(t, os.WriteFile(filepath.Join(filepath.Dir(unusable), libraryName), nil, 0o644))

	rep, _ := smoke(t, "-contenders", "plain,"+direct, "-extra-direct", "unusable="+unusable, "-rows", "fio-syncwrite-1")
	r := rep.Rows[0]
	if scores := r.Metrics[0].Scores; len(scores) != 2 || scores[1].Contender != direct || scores[1].Direct == 0 ||
		len(r.Errors) != 1 || r.Errors[0] != "unusable: tdefs status shows that no I/O went direct" {
		t.Errorf("%+v", r)
	}
}

func TestSeveralSetups(t *testing.T) {
	testenv.Library(t)
	rep, err := smoke(t, "-contenders", "plain,"+direct, "-rows", "fio-syncwrite-1", "-setups", "3", "-rounds", "2")
	testenv.Must(t, err)
	if s := rep.Rows[0].Metrics[0].Scores[1]; !slices.Equal(s.Setups, setups{0, 2, 4}) || s.Share.Setups != 3 || s.Share.Rounds != 6 {
		t.Errorf("%+v, with the share %+v", s, *s.Share)
	}
}

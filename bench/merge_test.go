package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// entered returns a contender that has measured these values, one each round.
func entered(name string, values ...float64) *entrant {
	e := &entrant{contender: contender{name: name}, samples: []map[int]float64{{}}}
	if name != plain {
		e.against = []string{plain}
	}
	for round, v := range values {
		e.samples[0][round] = v
	}
	return e
}

func TestRunsMergeAndPublish(t *testing.T) {
	out, root := t.TempDir(), t.TempDir()
	r := allRows()[0]
	for i, entrants := range [][]*entrant{
		{entered(plain, 100), entered(tdefs, 10)},
		{entered(plain, 100), entered(tdefs, 80), entered(gocryptfs, 50)},
		{entered(plain, 200), entered(direct, 196)},
	} {
		rep, err := loadReport(out)
		testenv.Must(t, err)
		rep.Earlier = rep.runs()
		rep.run = run{Started: time.Unix(int64(i), 0), Command: []string{"replaced", "second", "third"}[i]}
		rep.add(summarize(r, entrants, setups{0}))
		testenv.Must(t, rep.save(out))
		if has := rep.has(r.name, "", []contender{{name: tdefs}, {name: direct}}, 1); has != (i == 2) || rep.has(r.name, "xfs", nil, 1) ||
			rep.has(r.name, "", []contender{{name: tdefs}}, 2) {
			t.Errorf("after run %d, has gave %v", i, has)
		}
	}

	testenv.Must(t, os.Mkdir(filepath.Join(root, "docs"), 0o755))
	pages := map[string]string{
		"README.md":           "| 0.98 | 0.80 | 0.50 |\n",
		"docs/performance.md": "| 200 tps | 0.98 | 0.80 | 0.50 |\n",
	}
	for name := range pages {
		testenv.Must(t, os.WriteFile(filepath.Join(root, name), []byte("before\n"+figuresBegin+"stale\n"+figuresEnd+"after\n"), 0o644))
	}
	testenv.Must(t, publish(out, root))
	for name, want := range pages {
		text, err := os.ReadFile(filepath.Join(root, name))
		testenv.Must(t, err)
		page := string(text)
		if !strings.Contains(page, want) || !strings.HasPrefix(page, "before\n") || !strings.HasSuffix(page, "after\n") ||
			strings.Contains(page, "stale") || strings.Contains(page, "replaced") || name != "README.md" && !strings.Contains(page, "second\nthird\n") {
			t.Errorf("%s:\n%s", name, page)
		}
	}
}

func TestTransactionLogSkipsAnUnfinishedLine(t *testing.T) {
	log := transactionLog{path: filepath.Join(t.TempDir(), "log")}
	const text = "0 1 90 0 5 999999\n1 1 90 0 6 10\n0 2 90 0 6 2500\n"
	for _, step := range []struct{ length, want int }{{len(text) - 3, 1}, {len(text), 1}, {len(text), 0}} {
		testenv.Must(t, os.WriteFile(log.path, []byte(text[:step.length]), 0o644))
		testenv.Must(t, log.read())
		if got := log.take(6e6, 7e6); got != step.want {
			t.Errorf("%+v: counted %d", step, got)
		}
	}
	if log.latest != 6_002_500 {
		t.Errorf("the latest is %d", log.latest)
	}
}

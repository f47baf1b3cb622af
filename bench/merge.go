package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

// loadReport reads the results in dir. Without any, the report is empty.
func loadReport(dir string) (*report, error) {
	path := filepath.Join(dir, "results.json")
	rep := &report{}
	text, err := os.ReadFile(path)
	if errors.Is(err, os.ErrNotExist) {
		return rep, nil
	} else if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(text, rep); err != nil {
		return nil, fmt.Errorf("read %s: %w", path, err)
	}
	return rep, nil
}

// runs returns the runs that some figure comes from, oldest first.
func (rep *report) runs() []run {
	all := rep.lines(func(line) bool { return true })
	return slices.DeleteFunc(append(slices.Clone(rep.Earlier), rep.run), func(r run) bool {
		return !slices.ContainsFunc(all, func(l line) bool {
			return slices.ContainsFunc(l.Scores, func(s score) bool { return s.Run.Equal(r.Started) })
		})
	})
}

func (rep *report) find(name, disk string) int {
	return slices.IndexFunc(rep.Rows, func(r rowResult) bool { return r.Name == name && r.Disk == disk })
}

// has reports whether the row was measured, without errors, for all the
// entrants, on at least so many setups.
func (rep *report) has(name, disk string, entrants []contender, setups int) bool {
	i := rep.find(name, disk)
	return i >= 0 && rep.Rows[i].Errors == nil && !slices.ContainsFunc(entrants, func(c contender) bool {
		return slices.ContainsFunc(rep.Rows[i].Metrics, func(m metricResult) bool {
			at := m.index(c.name)
			return at < 0 || max(1, len(m.Scores[at].Setups)) < setups
		})
	})
}

func (m metricResult) index(contender string) int {
	return slices.IndexFunc(m.Scores, func(s score) bool { return s.Contender == contender })
}

// add records a row of the current run. Contenders that it lacks keep their
// earlier scores, which hold because each share was taken within its own run.
func (rep *report) add(result rowResult) {
	for _, m := range result.Metrics {
		for i := range m.Scores {
			m.Scores[i].Run = rep.Started
		}
	}
	if i := rep.find(result.Name, result.Disk); i >= 0 {
		for _, old := range rep.Rows[i].Metrics {
			result.keep(old)
		}
		rep.Rows = slices.Delete(rep.Rows, i, i+1)
	}
	rep.Rows = append(rep.Rows, result)

	order := map[string]int{}
	for i, r := range allRows() {
		order[r.name] = i
	}
	slices.SortStableFunc(rep.Rows, func(a, b rowResult) int {
		return cmp.Or(cmp.Compare(a.Disk, b.Disk), cmp.Compare(order[a.Name], order[b.Name]))
	})
}

func (r *rowResult) keep(old metricResult) {
	for i, m := range r.Metrics {
		for _, s := range old.Scores {
			if m.metric == old.metric && m.index(s.Contender) < 0 {
				r.Metrics[i].Scores = append(r.Metrics[i].Scores, s)
			}
		}
	}
}

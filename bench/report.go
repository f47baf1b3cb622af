package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/tdefs/tdefs/internal/dev/pgcluster"
	"github.com/tdefs/tdefs/internal/mount"
)

// report is the content of results.json.
type report struct {
	run                 // the latest
	Earlier []run       `json:"earlier_runs,omitempty"`
	Rows    []rowResult `json:"rows"`
}

// run is one execution of the benchmark.
type run struct {
	Started time.Time `json:"started"`
	Command string    `json:"command"`
	Sizes   sizes     `json:"sizes"`
	Machine []fact    `json:"machine"`
}

type fact struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

type rowResult struct {
	Name     string         `json:"name"`
	Title    string         `json:"title"`
	Disk     string         `json:"disk,omitempty"`
	Headline bool           `json:"headline"`
	Seconds  float64        `json:"seconds"`
	Metrics  []metricResult `json:"metrics"`
	Errors   []string       `json:"errors,omitempty"`
}

type metricResult struct {
	metric
	Scores []score `json:"scores"`
}

// score is how one contender did on one metric.
type score struct {
	Contender string          `json:"contender"`
	Value     float64         `json:"value"`   // the geometric mean, or the largest of a peak
	Samples   map[int]float64 `json:"samples"` // by round
	Setups    setups          `json:"setups,omitempty"`
	Run       time.Time       `json:"run"` // when its run started
	Direct    int64           `json:"direct_bytes,omitempty"`
	// Share compares with the contender's baseline, and Others with its rivals.
	Share  *comparison  `json:"share,omitempty"`
	Others []comparison `json:"others,omitempty"`
}

func newRun(ctx context.Context, l *lab) run {
	rep := run{Started: time.Now().UTC(), Command: strings.Join(append([]string{"go run ./bench"}, l.args...), " "), Sizes: l.sizes}
	// A fact that cannot be found is left out.
	note := func(name, value string) {
		if line, _, _ := strings.Cut(strings.TrimSpace(value), "\n"); line != "" {
			rep.Machine = append(rep.Machine, fact{name, line})
		}
	}
	noteFile := func(name, path, pattern string) {
		text, _ := os.ReadFile(path)
		if match := regexp.MustCompile(pattern).FindSubmatch(text); match != nil {
			note(name, string(match[1]))
		}
	}
	noteOutput := func(name, program string, args ...string) {
		out, _ := output(ctx, exec.Command(program, args...))
		note(name, out)
	}
	noteFile("processor", "/proc/cpuinfo", `model name\s*:(.*)`)
	note("cores", fmt.Sprintf("%d (%s)", runtime.NumCPU(), runtime.GOARCH))
	noteFile("memory", "/proc/meminfo", `MemTotal:(.*)`)
	noteFile("load at the start", "/proc/loadavg", `(\S+)`)
	noteFile("kernel", "/proc/sys/kernel/osrelease", `(.*)`)
	noteFile("fuse.enable_uring", "/sys/module/fuse/parameters/enable_uring", `(.*)`)
	if m, err := mount.Containing(l.data); err == nil {
		note("file system", m.Type+" "+strings.Join(m.SuperOptions, ","))
	}
	noteOutput("tdefs", l.binary, "--version")
	if install, err := pgcluster.Find(l.postgres); err == nil {
		noteOutput("PostgreSQL", filepath.Join(install.Bin, "postgres"), "--version")
	}
	noteOutput("gocryptfs", gocryptfsPath(), "-version")
	noteOutput("fio", "fio", "--version")
	noteOutput("OpenSSL", "openssl", "version")
	return rep
}

func summarize(r row, entrants []*entrant, on setups) rowResult {
	result := rowResult{Name: r.name, Title: r.title, Headline: r.headline}
	byName := map[string]*entrant{}
	for _, e := range entrants {
		byName[e.name] = e
		result.fail(e.name, e.err)
	}
	for i, m := range r.metrics {
		summary := metricResult{metric: m}
		for _, e := range entrants {
			if len(e.samples[i]) > 0 {
				summary.Scores = append(summary.Scores, e.score(i, m.Sense, on, byName))
			}
		}
		result.Metrics = append(result.Metrics, summary)
	}
	return result
}

func (e *entrant) score(metric int, sense sense, on setups, rivals map[string]*entrant) score {
	s := score{Contender: e.name, Samples: e.samples[metric], Setups: on, Direct: e.direct}
	values := slices.Collect(maps.Values(s.Samples))
	if sense == peak {
		s.Value = slices.Max(values)
		return s
	}
	s.Value = geometricMean(values)
	for i, name := range e.against {
		if rivals[name] == nil {
			continue
		}
		c, ok := compare(s.Samples, rivals[name].samples[metric], on, sense)
		c.Against = name
		if ok && i == 0 {
			s.Share = &c
		} else if ok {
			s.Others = append(s.Others, c)
		}
	}
	return s
}

// fail records err, unless it is nil.
func (r *rowResult) fail(who string, err error) {
	if err != nil {
		r.Errors = append(r.Errors, fmt.Sprintf("%s: %v", who, err))
	}
}

func (r rowResult) print(w io.Writer) {
	for _, m := range r.Metrics {
		if m.Name != "" && m.Scores != nil {
			fmt.Fprintf(w, "  %s:\n", m.Name)
		}
		for _, s := range m.Scores {
			line := fmt.Sprintf("    %-24s %14s  rounds: %-4s %s", s.Contender, quantity(s.Value, m.Unit), s.rounds(), s.comparisons())
			if s.Direct > 0 {
				line += "; " + quantity(float64(s.Direct)/mib, "MiB") + " direct"
			}
			fmt.Fprintln(w, strings.TrimRight(line, " "))
		}
	}
	for _, text := range r.Errors {
		fmt.Fprintln(w, "  FAILED", text)
	}
}

func (rep *report) save(dir string) error {
	text, err := json.MarshalIndent(rep, "", "  ")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	// A kill must not cost the rows that were saved before.
	path := filepath.Join(dir, "results.json")
	if err := os.WriteFile(path+".tmp", append(text, '\n'), 0o644); err != nil {
		return err
	}
	return errors.Join(
		os.Rename(path+".tmp", path),
		os.WriteFile(filepath.Join(dir, "results.md"), rep.markdown(), 0o644),
		os.WriteFile(filepath.Join(dir, "results.svg"), rep.chart(), 0o644),
	)
}

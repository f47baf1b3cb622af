package main

import (
	"context"
	"slices"
	"time"
)

// sense says how a metric's values are summed up and compared.
type sense string

const (
	higherIsBetter sense = "higher"
	lowerIsBetter  sense = "lower"
	// A peak is reported as its largest value, and compared with nothing.
	peak sense = "peak"
)

type metric struct {
	Name  string `json:"name,omitempty"` // empty if the row has no other
	Unit  string `json:"unit"`
	Sense sense  `json:"sense"`
}

var (
	tps       = []metric{{"", "tps", higherIsBetter}}
	seconds   = []metric{{"", "s", lowerIsBetter}}
	bandwidth = []metric{{"", "MiB/s", higherIsBetter}}
)

// slice runs a contender once, and returns a value for each of the row's metrics.
type slice func(ctx context.Context) ([]float64, error)

// row is one workload.
type row struct {
	name, title string
	metrics     []metric
	family      string // neighbouring rows of one family share their clusters and files
	headline    bool
	large       bool

	// budget is the time for the row's rounds. Without one it runs once.
	budget time.Duration
	// tdefsOnly leaves out the other contenders. The reference, if there is
	// one, takes their place.
	tdefsOnly bool
	reference string
	// mountOnly leaves out the direct path, since no preloaded process does the work.
	mountOnly bool

	// prepare is not timed. It runs for two contenders at a time.
	prepare func(ctx context.Context, l *lab, c contender) (slice, error)
}

func allRows() []row {
	return slices.Concat(pgbenchRows(), postgresRows(), fioRows(), toolRows(), backupRows(), memoryRows(), largeRows())
}

// names lists what selects r on the command line.
func (r row) names() []string {
	names := []string{r.name}
	if r.headline {
		names = append(names, "headline")
	}
	if !r.large {
		names = append(names, "standard")
	}
	return names
}

// entrants returns those of the chosen contenders that run in r.
func (r row) entrants(chosen []contender) []contender {
	var entrants []contender
	for _, c := range chosen {
		if c.secondary && !r.headline || r.tdefsOnly && c.kind != kindTdefs || c.preload && (r.tdefsOnly || r.mountOnly) {
			continue
		}
		if r.reference != "" {
			c.against = append([]string{r.reference}, c.against...)
		}
		entrants = append(entrants, c)
	}
	if r.reference != "" && entrants != nil {
		entrants = slices.Insert(entrants, 0, contender{name: r.reference, kind: kindReference})
	}
	return entrants
}

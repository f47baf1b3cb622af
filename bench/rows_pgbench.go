package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tdefs/tdefs/internal/progress"
)

const (
	usualClients = 8
	selectOnly   = "-S"
	mibPerScale  = 15
	rowsPerScale = 100_000
)

func pgbenchRows() []row {
	var rows []row
	for _, w := range []struct {
		name, title    string
		settings, args []string
	}{
		{"rw-fits", "read-write, fits", fits, nil},
		{"rw-spills", "read-write, spills", spills, nil},
		{"ro-spills", "select-only, spills", spills, []string{selectOnly}},
	} {
		add := func(name, title string, clients int, args ...string) {
			rows = append(rows, row{
				name: "pg-" + w.name + "-" + name, title: "pgbench " + w.title + ", " + title,
				metrics: tps, family: "postgres", budget: 15 * time.Second,
				prepare: func(ctx context.Context, l *lab, c contender) (slice, error) {
					return preparePgbench(ctx, l, c, w.settings, clients, slices.Concat(w.args, args))
				},
			})
		}
		for _, clients := range []int{usualClients, 1, 32} {
			add(strconv.Itoa(clients), progress.Count(int64(clients), "client"), clients)
			if r := &rows[len(rows)-1]; clients == usualClients {
				r.headline, r.budget = true, 75*time.Second
			}
		}
		// Unlike a prepared statement, each query is planned, which asks for the files' sizes.
		add("simple", "-M simple", usualClients, "-M", "simple")
	}
	return append(rows, row{
		name: "pg-checkpoint", title: "pgbench latency across a checkpoint",
		metrics: []metric{{"99th percentile", "ms", lowerIsBetter}, {"longest", "ms", lowerIsBetter}},
		family:  "postgres", budget: 30 * time.Second, prepare: prepareCheckpoint,
	})
}

func preparePgbench(ctx context.Context, l *lab, c contender, settings []string, clients int, args []string) (slice, error) {
	db, err := l.sharedDatabase(ctx, c, settings)
	if err == nil && slices.Contains(args, selectOnly) {
		err = db.vacuum()
	} else if err == nil {
		err = db.prime(l.Scale)
	}
	if err != nil {
		return nil, err
	}
	load, err := db.startLoad(ctx, &l.rowEnd, l.Turn, clients, args...)
	return func(ctx context.Context) ([]float64, error) {
		if err := db.recache(); err != nil {
			return nil, err
		}
		return single(load.turn(ctx, l.Turn))
	}, err
}

// prepareCheckpoint offers every contender the same fixed rate. Clients that
// ran flat out would send nothing during a stall, and so hide it.
func prepareCheckpoint(ctx context.Context, l *lab, c contender) (slice, error) {
	db, err := l.sharedDatabase(ctx, c, fits)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context) ([]float64, error) {
		// Give every checkpoint the same work, of about 64 MB.
		if err := db.touchPages(5 * rowsPerScale); err != nil {
			return nil, err
		}
		checkpoint := make(chan error)
		go func() {
			time.Sleep(l.Slice / 4)
			checkpoint <- db.exec("CHECKPOINT")
		}()
		_, err := db.pgbench(ctx, 2*l.Slice, usualClients, "--rate=500", "--log", "--log-prefix=latency")
		latencies, logErr := takeLatencies(filepath.Join(db.Socket, "latency.*"))
		if err := errors.Join(err, logErr, <-checkpoint); err != nil {
			return nil, err
		}
		return []float64{percentile(latencies, 99), slices.Max(latencies)}, nil
	}, nil
}

// takeLatencies reads and removes pgbench's logs. Their third field is the
// microseconds from a transaction's scheduled start to its end.
func takeLatencies(pattern string) ([]float64, error) {
	logs, err := filepath.Glob(pattern)
	if err != nil {
		return nil, err
	}
	var milliseconds []float64
	for _, log := range logs {
		text, err := os.ReadFile(log)
		if err := errors.Join(err, os.Remove(log)); err != nil {
			return nil, err
		}
		for line := range strings.Lines(string(text)) {
			var client, transaction, microseconds int64
			if _, err := fmt.Sscan(line, &client, &transaction, &microseconds); err != nil {
				return nil, fmt.Errorf("pgbench logged %q: %w", line, err)
			}
			milliseconds = append(milliseconds, float64(microseconds)/1000)
		}
	}
	if milliseconds == nil {
		return nil, errIdle
	}
	return milliseconds, nil
}

func largeRows() []row {
	var rows []row
	for _, buffers := range []string{"6GB", "128MB"} {
		settings := []string{
			"shared_buffers=" + buffers, "effective_io_concurrency=256", "effective_cache_size=12GB",
			"checkpoint_completion_target=0.9", "max_wal_size=3GB", "wal_compression=on",
		}
		rows = append(rows, row{
			name: "large-" + strings.ToLower(buffers), title: "pgbench read-write, 32 clients, shared_buffers " + buffers,
			metrics: tps, family: "large", large: true, budget: time.Minute,
			prepare: func(ctx context.Context, l *lab, c contender) (slice, error) {
				db, err := l.sharedDatabase(ctx, c, settings)
				if err != nil {
					return nil, err
				}
				return largeSlice(db, l.Slice, settings), errors.Join(db.Stop(), db.site.evict())
			},
		})
	}
	return rows
}

// largeSlice runs one server at a time and leaves nothing in the cache, since
// servers of this size would compete for memory.
func largeSlice(db *database, length time.Duration, settings []string) slice {
	const clients, jobs = 32, 16
	return func(ctx context.Context) ([]float64, error) {
		if err := db.use(settings); err != nil {
			return nil, err
		}
		if err := db.settle(); err != nil {
			return nil, err
		}
		rate, err := db.pgbench(ctx, length, clients, "-j", strconv.Itoa(jobs))
		return single(rate, errors.Join(err, db.Stop(), db.site.evict()))
	}
}

package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"
)

func memoryRows() []row {
	growth := []metric{{"little data", "MiB", peak}, {"ten times the data", "MiB", peak}}
	return []row{
		{name: "import-memory", title: "import's resident memory", metrics: growth, tdefsOnly: true, prepare: prepareImportMemory},
		{name: "daemon-memory", title: "the daemon's resident memory under pgbench", metrics: growth, tdefsOnly: true, prepare: prepareDaemonMemory},
		{name: "page-cache", title: "page cache after reading a file", metrics: []metric{{"", "× its size", peak}}, mountOnly: true, prepare: preparePageCache},
	}
}

func prepareImportMemory(_ context.Context, l *lab, c contender) (slice, error) {
	small, store, smallErr := l.newTree(c, l.treeSize()/10)
	large, _, largeErr := l.newTree(c, l.treeSize())
	return func(ctx context.Context) ([]float64, error) {
		var peaks []float64
		for _, source := range []string{small, large} {
			if err := l.emptyStore(ctx, c, store); err != nil {
				return nil, err
			}
			resident, err := peakMemory(ctx, l.tdefs(c, "import", source, store))
			if err != nil {
				return nil, err
			}
			peaks = append(peaks, resident)
		}
		return peaks, nil
	}, errors.Join(smallErr, largeErr)
}

// prepareDaemonMemory measures daemons that have also served the loading of the
// tables, so that memory which they never give back counts.
func prepareDaemonMemory(ctx context.Context, l *lab, c contender) (slice, error) {
	var databases []*database
	for _, factor := range []int{1, 10} {
		db, err := l.newDatabase(ctx, c, factor*max(1, l.Scale/8), spills, &l.rowEnd)
		if err != nil {
			return nil, err
		}
		databases = append(databases, db)
	}
	return func(ctx context.Context) ([]float64, error) {
		var peaks []float64
		for _, db := range databases {
			pid, err := db.site.serverPid()
			if err != nil {
				return nil, err
			}
			resident, err := watchMemory(pid, residentNow, func() error {
				_, err := db.pgbench(ctx, 3*l.Slice, usualClients)
				return err
			})
			if err != nil {
				return nil, err
			}
			peaks = append(peaks, resident)
		}
		return peaks, nil
	}, nil
}

func preparePageCache(ctx context.Context, l *lab, c contender) (slice, error) {
	s, err := l.newSite(ctx, c, &l.rowEnd)
	if err != nil {
		return nil, err
	}
	path, size := filepath.Join(s.dir, "large"), int64(l.FileMiB)*mib
	return func(context.Context) ([]float64, error) {
		if err := s.evict(); err != nil {
			return nil, err
		}
		var cached int64
		err := withFile(path, func(f *os.File) error {
			err := readAll(f)
			if err == nil {
				cached, err = s.cachedBytes()
			}
			return err
		})
		return single(float64(cached)/float64(size), err)
	}, writeFile(path, size)
}

// prepareMemoryLimit confines a server and its daemon to two thirds of the size
// of the data, so that a second cached copy costs hits.
func prepareMemoryLimit(ctx context.Context, l *lab, c contender) (slice, error) {
	const leastMiB = 128 // below this, the processes themselves do not fit
	db, err := l.sharedDatabase(ctx, c, spills)
	if err != nil {
		return nil, err
	}
	// A page is charged to the group that first reads it, so start with none.
	if err := errors.Join(db.vacuum(), db.Stop(), db.site.evict(), db.use(spills)); err != nil {
		return nil, err
	}
	join, err := limitMemory(int64(max(leastMiB, l.Scale*mibPerScale*2/3))*mib, &l.rowEnd)
	if err != nil {
		return nil, err
	}
	if err := joinServer(db, join); err != nil {
		return nil, err
	}
	if db.site.daemon != nil {
		pid, err := db.site.serverPid()
		if err != nil {
			return nil, err
		}
		if err := join(pid); err != nil {
			return nil, err
		}
	}
	if err := db.settle(); err != nil {
		return nil, err
	}
	load, err := db.startLoad(ctx, &l.rowEnd, l.Turn, usualClients, selectOnly)
	return func(ctx context.Context) ([]float64, error) { return single(load.turn(ctx, l.Turn)) }, err
}

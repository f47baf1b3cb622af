package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"
)

func postgresRows() []row {
	rows := []row{
		{name: "pg-sort", title: "a sort that spills to temporary files", prepare: prepareSort},
		{name: "pg-tables", title: "creating and dropping 1,000 tables", prepare: prepareTables},
		{name: "pg-load", title: "pgbench -i at a quarter of the scale", prepare: prepareLoad},
		{name: "pg-initdb", title: "initdb", prepare: prepareInitdb},
	}
	for i := range rows {
		rows[i].metrics, rows[i].family, rows[i].budget = seconds, "postgres", 10*time.Second
	}
	return append(rows, row{
		name: "pg-memory-limit", title: "pgbench select-only, data larger than memory",
		metrics: tps, family: "postgres", budget: 20 * time.Second, prepare: prepareMemoryLimit,
	})
}

func prepareSort(ctx context.Context, l *lab, c contender) (slice, error) {
	db, err := l.sharedDatabase(ctx, c, fits)
	return func(context.Context) ([]float64, error) {
		var plan string
		elapsed, err := timed(func() (err error) {
			plan, err = db.SQL(`SET work_mem = '1MB'; SET max_parallel_workers_per_gather = 0; SET jit = off;
				EXPLAIN (ANALYZE, TIMING OFF) SELECT * FROM pgbench_accounts WHERE aid <= 500000 ORDER BY hashint4(aid);`)
			return err
		})
		if err == nil && !strings.Contains(plan, "external") {
			err = fmt.Errorf("the sort did not spill:\n%s", plan)
		}
		return single(elapsed, err)
	}, err
}

func prepareTables(ctx context.Context, l *lab, c contender) (slice, error) {
	db, err := l.sharedDatabase(ctx, c, fits)
	// Each table gets a row, because an empty file costs tdefs no header.
	const script = `DO $$ BEGIN
		FOR i IN 1..1000 LOOP EXECUTE format('CREATE TABLE t%s AS SELECT 1 AS n', i); END LOOP;
		COMMIT;
		FOR i IN 1..1000 LOOP EXECUTE format('DROP TABLE t%s', i); END LOOP;
	END $$;
	CHECKPOINT; -- which is when PostgreSQL unlinks the files`
	return func(context.Context) ([]float64, error) {
		return single(timed(func() error { return db.exec(script) }))
	}, err
}

func prepareLoad(ctx context.Context, l *lab, c contender) (slice, error) {
	db, err := l.sharedDatabase(ctx, c, fits)
	return func(ctx context.Context) ([]float64, error) {
		if err := db.exec("CREATE DATABASE loaded"); err != nil {
			return nil, err
		}
		elapsed, err := timed(func() error { return db.load(ctx, max(1, l.Scale/4), "loaded") })
		return single(elapsed, errors.Join(err, db.exec("DROP DATABASE loaded"), db.site.sync()))
	}, err
}

func prepareInitdb(ctx context.Context, l *lab, c contender) (slice, error) {
	db, err := l.newCluster(ctx, c, &l.rowEnd)
	return func(context.Context) ([]float64, error) {
		elapsed, err := timed(func() error { return db.Init() })
		return single(elapsed, errors.Join(err, os.RemoveAll(db.Data), db.site.sync()))
	}, err
}

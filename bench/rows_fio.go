package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/tdefs/tdefs/internal/progress"
)

const fioFile = "data"

type fioWorkload struct {
	name, title string
	args        []string
	headline    bool
	cold        bool // each slice starts with nothing cached
	unsynced    bool // it leaves dirty pages, whose sync is timed separately
	newFiles    bool // each job extends a file of its own; otherwise they share one
}

func fioRows() []row {
	var rows []row
	for _, w := range []fioWorkload{
		{name: "seqwrite", title: "1 MiB sequential write", args: []string{"--rw=write", "--bs=1m"}, headline: true, unsynced: true, newFiles: true},
		{name: "syncwrite", title: "8 KiB write with fdatasync", args: []string{"--rw=write", "--bs=8k", "--fdatasync=1", "--time_based"}, headline: true},
		{name: "randwrite", title: "8 KiB random write", args: []string{"--rw=randwrite", "--bs=8k"}, unsynced: true},
		{name: "randread", title: "8 KiB random read, cached", args: []string{"--rw=randread", "--bs=8k", "--time_based"}},
		{name: "coldread", title: "8 KiB random read, cold", args: []string{"--rw=randread", "--bs=8k"}, cold: true},
		{name: "coldmixed", title: "8 KiB random read and write, cold", args: []string{"--rw=randrw", "--bs=8k"}, cold: true, unsynced: true},
		{name: "seqread", title: "1 MiB sequential read, cold", args: []string{"--rw=read", "--bs=1m"}, cold: true},
	} {
		for _, jobs := range []int{1, 4} {
			r := row{
				name:    fmt.Sprintf("fio-%s-%d", w.name, jobs),
				title:   fmt.Sprintf("fio %s, %s", w.title, progress.Count(int64(jobs), "job")),
				metrics: bandwidth, family: "fio", budget: 9 * time.Second,
				prepare: func(ctx context.Context, l *lab, c contender) (slice, error) { return w.prepare(ctx, l, c, jobs) },
			}
			if w.unsynced {
				r.metrics = []metric{{"buffered", "MiB/s", higherIsBetter}, {"with a final fsync", "MiB/s", higherIsBetter}}
			}
			if w.headline && jobs == 1 {
				r.headline, r.budget = true, 22*time.Second
			}
			rows = append(rows, r)
		}
	}
	return rows
}

func (w fioWorkload) prepare(ctx context.Context, l *lab, c contender, jobs int) (slice, error) {
	s, err := l.fioSites.get(c, func() (*site, error) {
		s, err := l.newSite(ctx, c, &l.familyEnd)
		if err != nil {
			return nil, err
		}
		return s, writeFile(filepath.Join(s.dir, fioFile), int64(l.FileMiB)*mib)
	})
	if err != nil {
		return nil, err
	}
	share := fmt.Sprintf("%dm", l.FileMiB/jobs)
	args := append(slices.Clone(w.args), fmt.Sprint("--numjobs=", jobs), "--size="+share)
	if w.newFiles {
		args = append(args, "--create_on_open=1")
	} else {
		args = append(args, "--filename="+fioFile, "--offset_increment="+share)
	}
	if !w.cold && !w.newFiles {
		err = eachFile(s.dir, readAll)
	}
	return func(ctx context.Context) ([]float64, error) {
		return untilBusy(l.Slice/2, func(length time.Duration) ([]float64, error) { return w.run(ctx, s, length, args) })
	}, err
}

func (w fioWorkload) run(ctx context.Context, s *site, length time.Duration, args []string) (_ []float64, err error) {
	if w.cold {
		if err := s.evict(); err != nil {
			return nil, err
		}
	}
	dir := s.dir
	if w.newFiles {
		if dir, err = scratch(s.dir, "new"); err != nil {
			return nil, err
		}
		defer func() { err = errors.Join(err, os.RemoveAll(dir), s.sync()) }()
	}
	mebibytes, elapsed, err := fio(ctx, dir, s.env, length, args)
	if err != nil || !w.unsynced {
		return single(mebibytes/elapsed, err)
	}
	syncing, err := timed(func() error { return eachFile(dir, (*os.File).Sync) })
	return []float64{mebibytes / elapsed, mebibytes / (elapsed + syncing)}, err
}

// fio runs for at most length, and returns how much it moved in how many seconds.
func fio(ctx context.Context, dir string, env []string, length time.Duration, args []string) (mebibytes, elapsed float64, err error) {
	cmd := exec.Command("fio", append([]string{
		"--output-format=json", "--name=job", "--ioengine=psync", "--thread", "--group_reporting",
		"--invalidate=0", "--fallocate=none", "--randrepeat=0", "--disk_util=0",
		// The clock that fio would choose takes a while to calibrate.
		"--clocksource=clock_gettime", fmt.Sprintf("--runtime=%dms", max(1, length.Milliseconds())),
	}, args...)...)
	cmd.Dir = dir // fio gives a colon in a path a meaning of its own
	cmd.Env = append(os.Environ(), env...)
	out, err := output(ctx, cmd)
	if err != nil {
		return 0, 0, err
	}
	type direction struct {
		Bytes        int64 `json:"io_bytes"`
		Milliseconds int64 `json:"runtime"`
	}
	var result struct {
		Jobs []struct{ Read, Write direction }
	}
	// Notes may come before the JSON.
	document := strings.NewReader(out[max(0, strings.Index(out, "{")):])
	if err := json.NewDecoder(document).Decode(&result); err != nil || len(result.Jobs) != 1 {
		return 0, 0, errors.Join(fmt.Errorf("cannot read fio's report: %s", tail(out)), err)
	}
	read, write := result.Jobs[0].Read, result.Jobs[0].Write
	if read.Bytes+write.Bytes == 0 {
		return 0, 0, errIdle
	}
	return float64(read.Bytes+write.Bytes) / mib, float64(max(1, read.Milliseconds, write.Milliseconds)) / 1000, nil
}

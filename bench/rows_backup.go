package main

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

func backupRows() []row {
	growth := []metric{
		{"create, small files", "MiB", peak}, {"verify, small files", "MiB", peak},
		{"create, files ten times as large", "MiB", peak}, {"verify, files ten times as large", "MiB", peak},
	}
	rows := []row{
		{name: "backup-create", title: "backup create, against cp -a plus sync", reference: cp, budget: 20 * time.Second, metrics: bandwidth, prepare: prepareBackup(false)},
		{name: "backup-verify", title: "backup verify, against cp -a plus sync", reference: cp, budget: 20 * time.Second, metrics: bandwidth, prepare: prepareBackup(true)},
		{name: "backup-memory", title: "backup's resident memory", metrics: growth, prepare: prepareBackupMemory},
	}
	for i := range rows {
		rows[i].tdefsOnly, rows[i].mountOnly = true, true
	}
	return rows
}

// A backupJob is an idle cluster with large files beside it, and a place for its backup.
type backupJob struct {
	db             *database
	binary, target string
}

func (l *lab) newBackupJob(ctx context.Context, c contender, size int64) (*backupJob, error) {
	if c.kind == kindReference {
		c = contender{name: c.name, kind: kindTdefs, cipher: defaultCipher} // cp copies a store just like it
	}
	db, err := l.newCluster(ctx, c, &l.rowEnd)
	if err != nil {
		return nil, err
	}
	// A backup leaves the WAL out, so cp should find little of it.
	if err := errors.Join(db.Init("--no-sync", "--wal-segsize=1"), writeTree(filepath.Join(db.site.dir, "large"), size)); err != nil {
		return nil, err
	}
	job := &backupJob{db, l.binaryOf(c), filepath.Join(db.site.home, "backup")}
	return job, db.Start("autovacuum=off", "archive_mode=on", "archive_command=true")
}

func (j *backupJob) create() *exec.Cmd {
	cmd := exec.Command(j.binary, "backup", "create", j.db.site.store, j.target)
	cmd.Env = j.db.Command("psql").Env
	return cmd
}

func (j *backupJob) verify() *exec.Cmd { return exec.Command(j.binary, "backup", "verify", j.target) }

// prepareBackup gives create and cp a cached source. verify always reads from the disk.
func prepareBackup(verify bool) func(context.Context, *lab, contender) (slice, error) {
	return func(ctx context.Context, l *lab, c contender) (slice, error) {
		j, err := l.newBackupJob(ctx, c, l.treeSize())
		if err != nil {
			return nil, err
		}
		store := j.db.site.store
		if verify && c.kind != kindReference {
			return func(ctx context.Context) ([]float64, error) { return l.timeCopy(ctx, store, j.verify()) }, execute(ctx, j.create())
		}
		return func(ctx context.Context) ([]float64, error) {
			if err := os.RemoveAll(j.target); err != nil {
				return nil, err
			}
			if c.kind == kindReference {
				return l.timeCopy(ctx, store,
					exec.Command("cp", "-a", "--reflink=never", filepath.Join(store, "data"), j.target), exec.Command("sync", "-f", j.target))
			}
			return l.timeCopy(ctx, store, j.create())
		}, nil
	}
}

func prepareBackupMemory(ctx context.Context, l *lab, c contender) (slice, error) {
	small, smallErr := l.newBackupJob(ctx, c, l.treeSize()/10)
	large, largeErr := l.newBackupJob(ctx, c, l.treeSize())
	return func(ctx context.Context) (peaks []float64, err error) {
		if err := errors.Join(os.RemoveAll(small.target), os.RemoveAll(large.target)); err != nil {
			return nil, err
		}
		for _, cmd := range []*exec.Cmd{small.create(), small.verify(), large.create(), large.verify()} {
			resident, err := peakMemory(ctx, cmd)
			if err != nil {
				return nil, err
			}
			peaks = append(peaks, resident)
		}
		return peaks, nil
	}, errors.Join(smallErr, largeErr)
}

// peakMemory runs a command, and returns the most memory that it held, in MiB.
func peakMemory(ctx context.Context, cmd *exec.Cmd) (float64, error) {
	r, err := launch(ctx, cmd)
	if err != nil {
		return 0, err
	}
	return watchMemory(r.cmd.Process.Pid, residentPeak, func() error {
		_, err := r.wait()
		return err
	})
}

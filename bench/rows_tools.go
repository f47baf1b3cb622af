package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"time"
)

func toolRows() []row {
	rows := []row{
		{
			name: "cipher", title: "the cipher, against OpenSSL", reference: openssl, budget: 13 * time.Second,
			metrics: []metric{{"encrypt", "MB/s", higherIsBetter}, {"decrypt", "MB/s", higherIsBetter}},
			prepare: prepareCipher,
		},
		{name: "import", title: "import, against cp -a plus sync", reference: cp, budget: 9 * time.Second, metrics: bandwidth, prepare: prepareImport},
		{name: "rekey", title: "rekey, unmounted, against cp -a plus sync", reference: cp, budget: 9 * time.Second, metrics: bandwidth, prepare: prepareRekey},
		{
			name: "rekey-write", title: "the longest write on a mount", budget: 6 * time.Second,
			metrics: []metric{{"during rekey", "ms", peak}, {"without rekey", "ms", peak}},
			prepare: prepareRekeyWrite,
		},
	}
	for i := range rows {
		rows[i].tdefsOnly = true
	}
	return rows
}

var opensslRate = regexp.MustCompile(`(?m)^\+F:\d+:[^:]+:([0-9.]+)`)

func prepareCipher(_ context.Context, l *lab, c contender) (slice, error) {
	if c.kind == kindReference {
		return opensslSpeed, nil
	}
	return func(ctx context.Context) ([]float64, error) {
		out, err := output(ctx, exec.Command(l.binaryOf(c), "speed", "--json", "--cipher", c.cipher.String(), "--duration", "1s"))
		if err != nil {
			return nil, err
		}
		var report [1]struct {
			Encrypt float64 `json:"encrypt_mb_s"`
			Decrypt float64 `json:"decrypt_mb_s"`
		}
		err = json.Unmarshal([]byte(out), &report)
		return []float64{report[0].Encrypt, report[0].Decrypt}, err
	}, nil
}

func opensslSpeed(ctx context.Context) ([]float64, error) {
	var rates []float64
	for _, direction := range [][]string{nil, {"-decrypt"}} {
		// With -elapsed, it divides by the wall clock, as tdefs does.
		args := append([]string{"speed", "-mr", "-elapsed", "-seconds", "1", "-bytes", "8192", "-evp", defaultCipher.String()}, direction...)
		out, err := output(ctx, exec.Command("openssl", args...))
		if err != nil {
			return nil, err
		}
		rate, err := number(opensslRate, out)
		if err != nil {
			return nil, err
		}
		rates = append(rates, rate/1e6)
	}
	return rates, nil
}

func (s sizes) treeSize() int64 { return 2 * int64(s.FileMiB) * mib }

// newTree returns a plain tree, and a path beside it that does not exist.
func (l *lab) newTree(c contender, size int64) (source, target string, err error) {
	dir, err := l.newDir(c.name, &l.rowEnd)
	if err != nil {
		return "", "", err
	}
	source, target = filepath.Join(dir, "source"), filepath.Join(dir, "target")
	return source, target, writeTree(source, size)
}

// timeCopy returns the MiB/s of commands that copy a tree. It caches the source
// first, so that a slow read cannot hide the cost of encryption.
func (l *lab) timeCopy(ctx context.Context, source string, commands ...*exec.Cmd) ([]float64, error) {
	if err := errors.Join(eachFile(source, readAll), syncFileSystem(source)); err != nil {
		return nil, err
	}
	elapsed, err := timed(func() error {
		for _, cmd := range commands {
			if err := execute(ctx, cmd); err != nil {
				return err
			}
		}
		return nil
	})
	return single(float64(l.treeSize())/mib/elapsed, err)
}

// emptyStore replaces whatever is at store with a new volume.
func (l *lab) emptyStore(ctx context.Context, c contender, store string) error {
	if err := os.RemoveAll(store); err != nil {
		return err
	}
	return l.initStore(ctx, c, store)
}

func prepareImport(_ context.Context, l *lab, c contender) (slice, error) {
	source, target, err := l.newTree(c, l.treeSize())
	if c.kind == kindReference {
		return func(ctx context.Context) ([]float64, error) {
			if err := os.RemoveAll(target); err != nil {
				return nil, err
			}
			return l.timeCopy(ctx, source, exec.Command("cp", "-a", "--reflink=never", source, target), exec.Command("sync", "-f", target))
		}, err
	}
	return func(ctx context.Context) ([]float64, error) {
		if err := l.emptyStore(ctx, c, target); err != nil {
			return nil, err
		}
		return l.timeCopy(ctx, source, l.tdefs(c, "import", source, target))
	}, err
}

func prepareRekey(ctx context.Context, l *lab, c contender) (slice, error) {
	if c.kind == kindReference {
		return prepareImport(ctx, l, c)
	}
	source, store, err := l.newTree(c, l.treeSize())
	if err != nil {
		return nil, err
	}
	if err := l.initStore(ctx, c, store); err != nil {
		return nil, err
	}
	return func(ctx context.Context) ([]float64, error) {
		return l.timeCopy(ctx, store, l.tdefs(c, "rekey", store))
	}, execute(ctx, l.tdefs(c, "import", source, store))
}

func prepareRekeyWrite(ctx context.Context, l *lab, c contender) (slice, error) {
	s, err := l.newSite(ctx, c, &l.rowEnd)
	if err != nil {
		return nil, err
	}
	if err := writeTree(s.dir, l.treeSize()); err != nil {
		return nil, err
	}
	var files []*os.File
	for i := range treeFiles {
		f, err := os.OpenFile(treeFile(s.dir, i), os.O_WRONLY, 0)
		if err != nil {
			return nil, err
		}
		l.rowEnd.add(f.Close)
		files = append(files, f)
	}
	size := l.treeSize() / treeFiles
	return func(ctx context.Context) ([]float64, error) {
		without, err := longestWrite(files, size, func() error { time.Sleep(l.Slice / 2); return nil })
		if err != nil {
			return nil, err
		}
		during, err := longestWrite(files, size, func() error { return execute(ctx, l.tdefs(c, "rekey", s.store)) })
		return []float64{during, without}, err
	}, nil
}

// longestWrite keeps a writer on each file during work, so that every swap of
// a file meets one. It returns the longest write in milliseconds.
func longestWrite(files []*os.File, size int64, work func() error) (float64, error) {
	const page, pause = 8192, 5 * time.Millisecond
	type outcome struct {
		longest time.Duration
		err     error
	}
	working, stop := context.WithCancel(context.Background())
	outcomes := make(chan outcome)
	for _, f := range files {
		go func() {
			var o outcome
			for data := randomBytes(page); o.err == nil && working.Err() == nil; time.Sleep(pause) {
				start := time.Now()
				if _, err := f.WriteAt(data, rand.Int64N(size/page)*page); err != nil {
					o.err = fmt.Errorf("a write failed: %w", err)
				}
				o.longest = max(o.longest, time.Since(start))
			}
			outcomes <- o
		}()
	}
	err := work()
	stop()
	var longest time.Duration
	for range files {
		o := <-outcomes
		longest, err = max(longest, o.longest), errors.Join(err, o.err)
	}
	return longest.Seconds() * 1000, err
}

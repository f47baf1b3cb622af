package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/tdefs/tdefs/internal/dev/child"
)

// steadyLoad is one pgbench that lasts for a whole row and is stopped between
// its turns. So a turn can be far shorter than pgbench's one second, and meets
// sessions that have already connected, planned and opened their files.
type steadyLoad struct {
	process *child.Process
	output  bytes.Buffer // safe to read once the process has ended
	logs    []*transactionLog
}

// startLoad returns a load that is warmed up and stopped, and lasts until end runs.
func (db *database) startLoad(ctx context.Context, end *cleanups, turn time.Duration, clients int, args ...string) (*steadyLoad, error) {
	prefix := filepath.Join(db.Socket, "steady")
	cmd := db.pgbenchCommand(24*time.Hour, clients, append([]string{"--log", "--log-prefix=" + prefix}, args...)...)
	s := &steadyLoad{}
	cmd.Stdout, cmd.Stderr = &s.output, &s.output
	var err error
	if s.process, err = child.Start(cmd, syscall.SIGKILL); err != nil {
		return nil, err
	}
	for thread := range pgbenchThreads(clients) {
		path := fmt.Sprintf("%s.%d", prefix, s.process.Pid())
		if thread > 0 {
			path += fmt.Sprint(".", thread)
		}
		s.logs = append(s.logs, &transactionLog{path: path})
		end.add(func() error { return os.RemoveAll(path) })
	}
	end.add(s.process.Kill)
	ctx, cancel := context.WithTimeout(ctx, sliceTimeout)
	defer cancel()
	_, err = s.turn(ctx, turn)
	return s, err
}

// turn lets the load run for at least length, and returns its transactions per second.
func (s *steadyLoad) turn(ctx context.Context, length time.Duration) (float64, error) {
	start := time.Now().UnixMicro()
	if err := s.process.Signal(syscall.SIGCONT); err != nil {
		return 0, err
	}
	time.Sleep(length)
	end, err := s.awaitLogs(ctx, start+length.Microseconds())
	if err := errors.Join(err, s.process.Signal(syscall.SIGSTOP)); err != nil {
		return 0, err
	}
	count := 0
	for _, log := range s.logs {
		count += log.take(start, end)
	}
	return float64(count) * 1e6 / float64(end-start), nil
}

// awaitLogs waits until every log has passed the given time, and returns the
// time up to which all are complete. Ending the turn there, and not by the
// clock, counts the whole of a stall that began in it.
func (s *steadyLoad) awaitLogs(ctx context.Context, due int64) (int64, error) {
	for ; ctx.Err() == nil; time.Sleep(2 * time.Millisecond) {
		if !s.process.Running() {
			return 0, fmt.Errorf("pgbench ended: %s", tail(s.output.String()))
		}
		var latest []int64
		for _, log := range s.logs {
			if err := log.read(); err != nil {
				return 0, err
			}
			latest = append(latest, log.latest)
		}
		if end := slices.Min(latest); end >= due {
			return end, nil
		}
	}
	return 0, ctx.Err()
}

// transactionLog follows the log of one of pgbench's threads, which arrives a
// buffer at a time. Times are in microseconds since the epoch.
type transactionLog struct {
	path   string
	offset int64   // of the first line not yet read
	ends   []int64 // when each transaction that is not yet taken ended
	latest int64
}

func (l *transactionLog) read() error {
	var text []byte
	err := withFile(l.path, func(f *os.File) (err error) {
		if _, err = f.Seek(l.offset, io.SeekStart); err == nil {
			text, err = io.ReadAll(f)
		}
		return err
	})
	if err != nil && !errors.Is(err, os.ErrNotExist) { // pgbench may be starting
		return err
	}
	text = text[:bytes.LastIndexByte(text, '\n')+1]
	l.offset += int64(len(text))
	for line := range bytes.Lines(text) {
		// A line ends with the seconds and the microseconds.
		fields := bytes.Fields(line)
		if len(fields) != 6 {
			return fmt.Errorf("pgbench logged %q", line)
		}
		whole, err := strconv.ParseInt(string(fields[4]), 10, 64)
		part, partErr := strconv.ParseInt(string(fields[5]), 10, 64)
		if err := errors.Join(err, partErr); err != nil {
			return fmt.Errorf("pgbench logged %q: %w", line, err)
		}
		l.latest = whole*1e6 + part
		l.ends = append(l.ends, l.latest)
	}
	return nil
}

// take counts the transactions that ended after start and by end, and forgets all.
func (l *transactionLog) take(start, end int64) (count int) {
	for _, t := range l.ends {
		if start < t && t <= end {
			count++
		}
	}
	l.ends = l.ends[:0]
	return count
}

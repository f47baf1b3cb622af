// Package progress shows how far a long job has come: bytes, files, rate and time
// left. It touches only the writer that it is given.
package progress

import (
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/term"
)

const (
	terminalInterval = 250 * time.Millisecond
	plainInterval    = 10 * time.Second // the lines go to a log, so they are few
	clearLine        = "\r\x1b[K"
)

// A Meter redraws one line on a terminal, and prints a line now and then anywhere else.
// Its methods are safe for concurrent use, and do nothing on a nil Meter.
type Meter struct {
	label string
	began time.Time

	bytes, files           atomic.Int64
	totalBytes, totalFiles atomic.Int64

	stopOnce sync.Once
	stop     chan struct{}
	stopped  chan struct{}

	mu       sync.Mutex // guards the writes to out, and drawn
	out      io.Writer
	terminal *os.File // nil unless out is one
	drawn    bool     // the cursor stands behind an unfinished line
}

// Start returns a running Meter that writes to out. The caller must call Stop.
func Start(out io.Writer, label string) *Meter {
	if f, ok := out.(*os.File); ok && term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb" {
		return start(out, f, label, terminalInterval)
	}
	return start(out, nil, label, plainInterval)
}

func start(out io.Writer, terminal *os.File, label string, interval time.Duration) *Meter {
	m := &Meter{
		label: label, began: time.Now(), out: out, terminal: terminal,
		stop: make(chan struct{}), stopped: make(chan struct{}),
	}
	go func() {
		defer close(m.stopped)
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				m.draw()
			case <-m.stop:
				return
			}
		}
	}()
	return m
}

// SetTotal says how much there is to do. Without it, no percentage or time left is shown.
func (m *Meter) SetTotal(bytes, files int64) {
	if m != nil {
		m.totalBytes.Store(bytes)
		m.totalFiles.Store(files)
	}
}

// Add counts more work as done.
func (m *Meter) Add(bytes, files int64) {
	if m != nil {
		m.bytes.Add(bytes)
		m.files.Add(files)
	}
}

// Set replaces the count of work done, for a job whose counters live in another process.
func (m *Meter) Set(bytes, files int64) {
	if m != nil {
		m.bytes.Store(bytes)
		m.files.Store(files)
	}
}

// Println prints a line of its own, without garbling the meter's.
func (m *Meter) Println(line string) {
	if m == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.erase()
	fmt.Fprintln(m.out, line)
}

// Stop ends the display and erases it from a terminal. It may be called more than once.
func (m *Meter) Stop() {
	if m == nil {
		return
	}
	m.stopOnce.Do(func() { close(m.stop) })
	<-m.stopped
	m.mu.Lock()
	defer m.mu.Unlock()
	m.erase()
}

func (m *Meter) erase() {
	if m.drawn {
		fmt.Fprint(m.out, clearLine)
		m.drawn = false
	}
}

func (m *Meter) draw() {
	line := m.label + ": " + Snapshot{
		Bytes: m.bytes.Load(), TotalBytes: m.totalBytes.Load(),
		Files: m.files.Load(), TotalFiles: m.totalFiles.Load(),
		Elapsed: time.Since(m.began),
	}.String()

	m.mu.Lock()
	defer m.mu.Unlock()
	if m.terminal == nil {
		fmt.Fprintln(m.out, line)
		return
	}
	// A line that wraps cannot be redrawn in place.
	if width, _, err := term.GetSize(int(m.terminal.Fd())); err == nil && width > 1 && len(line) >= width {
		line = line[:width-1]
	}
	fmt.Fprint(m.out, clearLine, line)
	m.drawn = true
}

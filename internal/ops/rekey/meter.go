package rekey

import (
	"sync"
	"sync/atomic"
	"time"
)

const reportEvery = 200 * time.Millisecond

// Progress is how far the running re-key has come, or the last one came.
type Progress struct {
	Running    bool  `json:"running"`
	Files      int64 `json:"files"`
	TotalFiles int64 `json:"total_files"`
	Bytes      int64 `json:"bytes"`
	TotalBytes int64 `json:"total_bytes"`
}

type meter struct {
	running                              atomic.Bool
	files, totalFiles, bytes, totalBytes atomic.Int64
}

// Progress may be called at any time.
func (e *Engine) Progress() Progress { return e.meter.read() }

func (m *meter) read() Progress {
	p := Progress{Running: m.running.Load(), Files: m.files.Load(), Bytes: m.bytes.Load()}
	// Files may have grown since they were counted.
	p.TotalFiles, p.TotalBytes = max(p.Files, m.totalFiles.Load()), max(p.Bytes, m.totalBytes.Load())
	return p
}

// expect says how much is left.
func (m *meter) expect(bytes, files int64) {
	m.totalBytes.Store(m.bytes.Load() + bytes)
	m.totalFiles.Store(m.files.Load() + files)
}

// start resets the meter and reports it until stop is called.
func (m *meter) start(report func(Progress)) (stop func()) {
	m.files.Store(0)
	m.bytes.Store(0)
	m.expect(0, 0)
	m.running.Store(true)
	done := make(chan struct{})
	var reporting sync.WaitGroup
	reporting.Go(func() {
		for tick := time.Tick(reportEvery); ; {
			select {
			case <-done:
				return
			case <-tick:
				report(m.read())
			}
		}
	})
	return func() {
		close(done)
		reporting.Wait()
		m.running.Store(false)
	}
}

package rekey

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestThePacerKeepsToItsRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPacer(1000)
		for _, step := range []struct {
			pause time.Duration
			bytes int64
			want  time.Duration
		}{
			{0, 500, 500 * time.Millisecond},
			{0, 0, 0},
			{50 * time.Millisecond, 1000, 950 * time.Millisecond},
			{time.Hour, 1000, 900 * time.Millisecond}, // a pause earns a tenth of a second
		} {
			time.Sleep(step.pause)
			start := time.Now()
			err := p.wait(t.Context(), step.bytes)
			if got := time.Since(start).Round(time.Millisecond); err != nil || got != step.want {
				t.Errorf("%d bytes after %v wait %v, %v; want %v", step.bytes, step.pause, got, err, step.want)
			}
		}
	})
}

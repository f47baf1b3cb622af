package rekey

import (
	"testing"
	"time"
)

func TestThePacerKeepsToItsRate(t *testing.T) {
	p, start := &pacer{rate: 1000}, time.Unix(0, 0)
	for _, step := range []struct {
		at    time.Duration
		bytes int64
		want  time.Duration
	}{
		{0, 500, 500 * time.Millisecond},
		{0, 500, time.Second}, // another worker
		{1050 * time.Millisecond, 1000, 950 * time.Millisecond},
		{time.Hour, 1000, 900 * time.Millisecond}, // a pause earns a tenth of a second
	} {
		if got := p.delay(start.Add(step.at), step.bytes); got != step.want {
			t.Errorf("%d bytes at %v wait %v, want %v", step.bytes, step.at, got, step.want)
		}
	}
}

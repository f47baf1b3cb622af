package progress

import (
	"fmt"
	"strings"
	"time"
)

// A Snapshot is the state of a job at one moment. A total of zero is unknown.
type Snapshot struct {
	Bytes, TotalBytes int64
	Files, TotalFiles int64
	Elapsed           time.Duration
}

// String gives, for example, "25% (1.0 GiB of 4.0 GiB), 10 of 40 files, 512.0 MiB/s, 6s left".
func (s Snapshot) String() string {
	var parts []string
	if s.TotalBytes > 0 {
		percent := min(100, int(100*float64(s.Bytes)/float64(s.TotalBytes)))
		parts = append(parts, fmt.Sprintf("%d%% (%s of %s)", percent, Bytes(s.Bytes), Bytes(s.TotalBytes)))
	} else if s.Bytes > 0 || s.Files == 0 {
		parts = append(parts, Bytes(s.Bytes))
	}
	if s.TotalFiles > 0 {
		parts = append(parts, fmt.Sprintf("%d of %s", s.Files, Count(s.TotalFiles, "file")))
	} else if s.Files > 0 {
		parts = append(parts, Count(s.Files, "file"))
	}
	if s.Bytes > 0 && s.Elapsed > 0 {
		rate := float64(s.Bytes) / s.Elapsed.Seconds()
		parts = append(parts, Bytes(int64(rate))+"/s")
		// An estimate from the first few bytes can be centuries, and overflow a Duration.
		const year = 365 * 24 * 3600
		if left := float64(s.TotalBytes-s.Bytes) / rate; left > 0 && left < year {
			parts = append(parts, (time.Duration(left+0.999)*time.Second).String()+" left")
		}
	}
	return strings.Join(parts, ", ")
}

// Bytes formats a size in binary units: "512 B", "1.5 MiB".
func Bytes(n int64) string {
	if n < 1024 {
		return fmt.Sprintf("%d B", n)
	}
	size, unit := float64(n)/1024, 0
	for size >= 1023.95 { // what would be printed as 1024.0
		size /= 1024
		unit++
	}
	return fmt.Sprintf("%.1f %ciB", size, "KMGTPE"[unit])
}

// Count formats a number of things whose plural ends in s: "1 file", "2 files".
func Count(n int64, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

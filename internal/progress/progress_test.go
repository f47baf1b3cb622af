package progress

import (
	"bufio"
	"bytes"
	"io"
	"math"
	"os"
	"strings"
	"testing"
	"time"
)

func TestBytes(t *testing.T) {
	for n, want := range map[int64]string{
		0: "0 B", 1023: "1023 B", 1024: "1.0 KiB", 1<<20 - 1: "1.0 MiB", 3 << 29: "1.5 GiB", math.MaxInt64: "8.0 EiB",
	} {
		if got := Bytes(n); got != want {
			t.Errorf("Bytes(%d) = %q, want %q", n, got, want)
		}
	}
}

func TestSnapshot(t *testing.T) {
	for want, s := range map[string]Snapshot{
		"0 B":     {},
		"3 files": {Files: 3, Elapsed: time.Second},
		"25% (1.0 GiB of 4.0 GiB), 10 of 40 files, 512.0 MiB/s, 6s left": {1 << 30, 4 << 30, 10, 40, 2 * time.Second},
		"100% (2.0 KiB of 1.0 KiB), 1 of 1 file, 2.0 KiB/s":              {2048, 1024, 1, 1, time.Second},
		"0% (1 B of 4.0 EiB), 1 B/s":                                     {1, 1 << 62, 0, 0, time.Second},
	} {
		if got := s.String(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestPlainOutputIsWholeLines(t *testing.T) {
	r, w := io.Pipe()
	m := start(w, nil, "import", time.Millisecond)
	m.SetTotal(4096, 4)
	m.Set(1024, 1)
	m.Add(1024, 1)
	for lines := bufio.NewScanner(r); lines.Scan(); {
		if strings.ContainsAny(lines.Text(), "\r\x1b") {
			t.Errorf("control characters in %q", lines.Text())
		}
		if strings.HasPrefix(lines.Text(), "import: 50% (2.0 KiB of 4.0 KiB), 2 of 4 files, ") {
			break
		}
	}
	if err := r.Close(); err != nil {
		t.Error(err)
	}
	m.Stop()
	m.Stop()
}

func TestTerminalLineIsErasedBeforeOtherOutput(t *testing.T) {
	var out bytes.Buffer
	m := start(&out, os.Stderr, "export", time.Hour)
	m.draw()
	m.Println("warning")
	m.draw()
	m.Stop()
	drawn := clearLine + "export: 0 B" + clearLine
	if want := drawn + "warning\n" + drawn; out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}

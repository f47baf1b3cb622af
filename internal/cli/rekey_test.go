package cli

import "testing"

func TestParseRate(t *testing.T) {
	for text, want := range map[string]int64{
		"1000": 1000, "50M": 50 << 20, "50m": 50 << 20, " 1.5 GiB/s ": 3 << 29, "64kb": 64 << 10,
		"": 0, "0": 0, "-5": 0, "1,5M": 0, "fast": 0, "1e3": 0, "0.1": 0, "99999999999999G": 0,
	} {
		if got, ok := parseRate(text); got != want || ok != (want > 0) {
			t.Errorf("parseRate(%q) = %d, %v; want %d", text, got, ok, want)
		}
	}
}

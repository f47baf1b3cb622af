package testenv

import (
	"strconv"
	"strings"
	"testing"
)

// CachedBytes says how much of a file is in the page cache.
func CachedBytes(t testing.TB, path string) int {
	t.Helper()
	out := Run(t, NeedProgram(t, "fincore"), "--bytes", "--noheadings", "--output", "RES", path)
	total, err := strconv.Atoi(strings.TrimSpace(out))
	Must(t, err)
	return total
}

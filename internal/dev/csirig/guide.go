package csirig

import (
	"os"
	"regexp"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// GuideCommands returns the shell blocks of docs/kubernetes.md, in order.
func GuideCommands(t testing.TB) (blocks []string) {
	t.Helper()
	guide, err := os.ReadFile(testenv.Source(t, "docs/kubernetes.md"))
	testenv.Must(t, err)
	for _, match := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(guide), -1) {
		blocks = append(blocks, match[1])
	}
	return blocks
}

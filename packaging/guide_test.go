//go:build guest || patroni

package packaging

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// guide returns the code blocks in one language from sections of
// docs/production.md, each named by the start of its heading.
func guide(t *testing.T, language string, headings ...string) string {
	t.Helper()
	page, err := os.ReadFile(testenv.Source(t, "docs/production.md"))
	testenv.Must(t, err)
	block := regexp.MustCompile("(?s)```" + language + "\n(.*?)```")
	var code strings.Builder
	for _, heading := range headings {
		_, section, _ := strings.Cut(string(page), "\n## "+heading)
		section, _, _ = strings.Cut(section, "\n## ")
		blocks := block.FindAllStringSubmatch(section, -1)
		if len(blocks) == 0 {
			t.Fatalf("the guide has no %s block under %q", language, heading)
		}
		for _, match := range blocks {
			code.WriteString(match[1])
		}
	}
	return code.String()
}

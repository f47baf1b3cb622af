package prometheus

import (
	"os"
	"regexp"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

const rulesFile = "tdefs.rules.yml"

func TestMain(m *testing.M) { testenv.Main(m) }

// find returns what the pattern's first group matches in a file, each time.
func find(t *testing.T, pattern, path string) (found []string) {
	text, err := os.ReadFile(path)
	testenv.Must(t, err)
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(string(text), -1) {
		found = append(found, match[1])
	}
	if len(found) == 0 {
		t.Fatalf("%s has no %s", path, pattern)
	}
	return found
}

func TestEveryRuleFiresWhenItShould(t *testing.T) {
	promtool := testenv.NeedProgram(t, "promtool")
	testenv.Run(t, promtool, "check", "rules", rulesFile)
	testenv.Run(t, promtool, "test", "rules", "testdata/alerts.yml")
	for _, alert := range find(t, `alert: (\w+)`, rulesFile) {
		find(t, `alertname="(`+alert+`)"`, "testdata/alerts.yml")
	}
}

package prometheus

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/loopfs"
	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/internal/ops/status"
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

// A rule on a misspelled metric would pass promtool, and never fire.
func TestAMountHasTheMetricsThatTheRulesUse(t *testing.T) {
	// btrfs, which /tmp may be on, has no inode figures.
	v := testenv.NewVolumeAt(t, filepath.Join(testenv.LoopFS(t, loopfs.Ext4, 32<<20).Dir, "store"))
	v.Mount("--metrics", "127.0.0.1:0")
	var report status.Report
	testenv.Must(t, json.Unmarshal([]byte(testenv.Tdefs(t, "status", "--json", v.Dir)), &report))
	scrape := func() string { return testenv.Run(t, "curl", "--silent", "--fail", report.Daemon.Metrics+"/metrics") }

	page := scrape()
	for _, metric := range find(t, `\b(tdefs_\w+)`, rulesFile) {
		if !regexp.MustCompile(`(?m)^` + metric + `[ {]`).MatchString(page) {
			t.Errorf("there is no metric %s", metric)
		}
	}
	lint := exec.Command(testenv.NeedProgram(t, "promtool"), "check", "metrics")
	lint.Stdin = strings.NewReader(page)
	testenv.RunCommand(t, lint)

	if !regexp.MustCompile(`(?ms)^tdefs_keyring_ok 1$.*^tdefs_key_age_seconds \d{1,3}$`).MatchString(page) {
		t.Errorf("a new volume has a lost keyring or an old key:\n%s", page)
	}
	testenv.Must(t, os.Remove(filepath.Join(v.Store, "keyring.json")))
	testenv.Eventually(t, "the alarm", func() bool { return strings.Contains(scrape(), "\ntdefs_keyring_ok 0\n") })
}

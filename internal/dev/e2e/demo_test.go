package e2e

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

func TestDemo(t *testing.T) {
	t.Parallel()
	testenv.NeedRoot(t)
	testenv.NeedFUSE(t)
	testenv.NeedPostgres(t, 15) // so that the script installs nothing
	out := testenv.Run(t, testenv.Source(t, "scripts/demo.sh"))
	for _, want := range []string{"| 4111-1111-1111-1111", "hold the secret on the disk: 0\n"} {
		if !strings.Contains(out, want) {
			t.Errorf("the demo did not print %q:\n%s", want, out)
		}
	}
	if !regexp.MustCompile(`Direct path: .* [1-9]\d*% of the bytes`).MatchString(out) {
		t.Errorf("nothing took the direct path:\n%s", out)
	}
	work := regexp.MustCompile(`Cleaning up (\S+)`).FindStringSubmatch(out)
	if work == nil {
		t.Fatalf("the demo did not clean up:\n%s", out)
	}
	if _, err := os.Stat(work[1]); !os.IsNotExist(err) {
		t.Errorf("%s is left: %v", work[1], err)
	}
}

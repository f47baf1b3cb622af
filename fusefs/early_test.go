package fusefs_test

import (
	"io"
	"net/http"
	"os"
	"regexp"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/testenv"
	"golang.org/x/sys/unix"
)

func TestCommitsAreSyncedEarlyAndMeasured(t *testing.T) {
	v := testenv.NewVolume(t)
	v.Mount("--metrics", "127.0.0.1:0")
	const commits, size = 10, 8192
	content := pattern(1, commits*size)
	log := open(t, v.Path("log"), os.O_RDWR|os.O_CREATE)
	for at := 0; at < len(content); at += size {
		writeAt(t, log, content[at:at+size], int64(at))
		must(t, unix.Fdatasync(int(log.Fd())))
	}
	must(t, log.Close())

	address := regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(testenv.Tdefs(t, "status", "--json", v.Dir))
	early := regexp.MustCompile(`(?m)^tdefs_operations_total\{op="early_sync"\} 8$`)
	testenv.Eventually(t, "all commits but the first two to count as early", func() bool {
		response, err := http.Get("http://" + address + "/metrics")
		must(t, err)
		defer response.Body.Close() //nolint:errcheck // only read
		page, err := io.ReadAll(response.Body)
		must(t, err)
		return early.Match(page)
	})
	remount(v)
	wantContent(t, v.Path("log"), content)
}

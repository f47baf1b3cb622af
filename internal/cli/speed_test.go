package cli

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/tdefs/tdefs/blockcipher"
	"github.com/tdefs/tdefs/internal/failure"
)

func speedOutput(args ...string) (string, error) {
	var out bytes.Buffer
	app := App()
	app.Writer, app.ErrWriter = &out, &bytes.Buffer{}
	err := app.Run(append([]string{"tdefs", "speed", "--duration", "1ms"}, args...))
	return out.String(), err
}

func TestSpeedJSON(t *testing.T) {
	out, err := speedOutput("--json")
	if err != nil {
		t.Fatal(err)
	}
	var report []struct {
		Cipher         string `json:"cipher"`
		Implementation string `json:"implementation"`
		Encrypt        *int   `json:"encrypt_mb_s"`
		Decrypt        *int   `json:"decrypt_mb_s"`
	}
	if err := json.Unmarshal([]byte(out), &report); err != nil || len(report) != len(blockcipher.Algorithms()) {
		t.Fatalf("%v in\n%s", err, out)
	}
	for i, a := range blockcipher.Algorithms() {
		if r := report[i]; r.Cipher != a.String() || r.Implementation != blockcipher.Implementation() || r.Encrypt == nil || r.Decrypt == nil {
			t.Errorf("bad entry for %v in\n%s", a, out)
		}
	}
}

func TestSpeedOfOneCipher(t *testing.T) {
	out, err := speedOutput("--cipher", "AES-128-XTS")
	if lines := strings.Split(strings.TrimSpace(out), "\n"); err != nil || len(lines) != 2 || !strings.HasPrefix(lines[1], "aes-128-xts") {
		t.Errorf("%v with\n%s", err, out)
	}
}

func TestSpeedUsage(t *testing.T) {
	for _, args := range [][]string{{"--cipher", "des"}, {"--duration", "0s"}, {"--duration", "2m"}, {"extra"}} {
		if _, err := speedOutput(args...); err == nil || failure.CodeOf(err) != failure.Usage {
			t.Errorf("%v: got %v, want a usage error", args, err)
		}
	}
}

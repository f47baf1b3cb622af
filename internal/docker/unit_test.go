package docker_test

import (
	"net"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// TestTheUnitsCommand runs the unit's command line, moved to the test's directory, as systemd would.
func TestTheUnitsCommand(t *testing.T) {
	p := newPlugin(t)
	text, err := os.ReadFile(testenv.Source(t, "packaging/docker/tdefs-docker-plugin.service"))
	testenv.Must(t, err)
	unit := strings.NewReplacer("\\\n", " ", " /", " "+p.dir+"/").Replace(string(text))
	unlock := regexp.MustCompile(`TDEFS_UNLOCK=(.*)"`).FindStringSubmatch(unit)
	start := regexp.MustCompile(`ExecStart=\S+(.*)`).FindStringSubmatch(unit)
	if unlock == nil || start == nil {
		t.Fatalf("no command line in:\n%s", text)
	}
	keys := p.dir + "/etc/tdefs/docker-keys"
	testenv.Must(t, os.MkdirAll(keys, 0o700))
	testenv.Run(t, "cp", p.keyFile, keys+"/default.key")

	systemd, err := net.ListenPacket("unixgram", p.dir+"/notify")
	testenv.Must(t, err)
	defer systemd.Close() //nolint:errcheck // only read
	args := strings.Fields(strings.Replace(start[1], "$TDEFS_UNLOCK", unlock[1], 1))
	cmd := exec.Command(testenv.Binary(t), append(args, "--socket", p.socket)...)
	cmd.Env = []string{"NOTIFY_SOCKET=" + p.dir + "/notify"}
	testenv.Start(t, cmd)
	testenv.Must(t, systemd.SetDeadline(time.Now().Add(testenv.Timeout)))
	message := make([]byte, 100)
	n, _, err := systemd.ReadFrom(message)
	testenv.Must(t, err)
	equal(t, "the notification", string(message[:n]), "READY=1\n")

	p.create("db")
	writeRow(t, p.mount("db", "a"))
	p.unmount("db", "a")
}

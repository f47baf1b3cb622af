package clitest

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

func TestReadyIsSentOnceTheMountAnswers(t *testing.T) {
	testenv.NeedFUSE(t)
	for name, prefix := range map[string]string{"path": "", "abstract": "@"} {
		t.Run(name, func(t *testing.T) {
			v := testenv.NewVolume(t)
			address := prefix + filepath.Join(testenv.TempDir(t), "notify")
			socket, err := net.ListenPacket("unixgram", address)
			testenv.Must(t, err)
			defer socket.Close() //nolint:errcheck // only read
			testenv.Must(t, socket.SetReadDeadline(time.Now().Add(testenv.Timeout)))
			mount := func(key string) *exec.Cmd {
				cmd := exec.Command(v.Binary, "mount", "--foreground", "--key-file", key, v.Store, v.Dir)
				cmd.Env = append(os.Environ(), "NOTIFY_SOCKET="+address)
				return cmd
			}

			// Had this one sent anything, it would be the first message below.
			if r := testenv.TryCommand(t, mount(testenv.NewKeyFile(t))); r.Code != 3 {
				t.Fatalf("exit code %d with a wrong key\n%s", r.Code, r.Output())
			}
			daemon := testenv.Start(t, mount(v.KeyFile))
			message := make([]byte, 4096)
			n, _, err := socket.ReadFrom(message)
			testenv.Must(t, err)
			var stat unix.Statfs_t
			if err := unix.Statfs(v.Dir, &stat); err != nil || stat.Type != unix.FUSE_SUPER_MAGIC {
				t.Errorf("ready before the mount answers: type %#x, error %v", stat.Type, err)
			}
			contains(t, string(message[:n]), fmt.Sprintf("READY=1\nMAINPID=%d\n", daemon.Pid()))
			testenv.Tdefs(t, "unmount", v.Dir)
			testenv.Must(t, daemon.Wait(testenv.Timeout))
		})
	}
}

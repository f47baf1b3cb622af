package enginetest

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// raiseLoopback brings up the only interface of the sandbox's network.
func (s sandbox) raiseLoopback() {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	testenv.Must(s.t, err)
	request, err := unix.NewIfreq("lo")
	testenv.Must(s.t, err)
	request.SetUint16(unix.IFF_UP)
	testenv.Must(s.t, unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request))
	testenv.Must(s.t, unix.Close(fd))
}

func TestManagedPluginWithVault(t *testing.T) {
	sandboxed(t, append([]string{"vault"}, dockerPrograms...), func(s sandbox) {
		const address, token = "127.0.0.1:8200", "test-token" // the network is the sandbox's own
		s.raiseLoopback()
		t.Setenv("VAULT_ADDR", "http://"+address)
		t.Setenv("VAULT_TOKEN", token)
		testenv.Start(t, s.logTo("vault.log", exec.Command("vault", "server", "-dev", "-dev-no-store-token",
			"-dev-listen-address", address, "-dev-root-token-id", token)))
		testenv.Eventually(t, "Vault to start", func() bool {
			log, _ := os.ReadFile(s.path("vault.log"))
			return strings.Contains(string(log), "Root Token:")
		})
		testenv.Run(t, "vault", "secrets", "enable", "transit")
		testenv.Run(t, "vault", "write", "-f", "transit/keys/docker")
		testenv.Must(t, os.Mkdir(s.path("keys"), 0o700))
		testenv.Must(t, os.WriteFile(s.path("keys/token"), []byte(token), 0o600))

		e := newDocker(s)
		s.mustInstall("--root", s.root(), "--key-dir", s.path("keys"), "--",
			"--vault-key", "docker", "--vault-addr", "http://"+address, "--vault-token-file", "/etc/tdefs/docker-keys/token")
		e.do("volume", "create", "--driver", s.name(), "pgdata")
		e.do(e.run("--rm", image, "sh", "-c", "echo kept >$PGDATA/file")...)
		s.mustInstall()
		if got := e.do(e.run("--rm", image, "cat", dataDir+"/file")...); got != "kept" {
			t.Errorf("read %q after an upgrade", got)
		}
	})
}

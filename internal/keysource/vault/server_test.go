package vault

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/child"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

func TestMain(m *testing.M) {
	// No test may reach, or show a token to, a server that it did not start.
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		if strings.HasPrefix(name, "VAULT_") || strings.HasPrefix(name, "BAO_") || strings.HasSuffix(strings.ToUpper(name), "_PROXY") {
			_ = os.Unsetenv(name)
		}
	}
	testenv.Main(m)
}

// ownHome keeps the user's ~/.vault-token out of a test.
func ownHome(t *testing.T) string {
	home := t.TempDir()
	t.Setenv("HOME", home)
	return home
}

func file(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	testenv.Must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// server is a real Vault with a private CA, and with the transit key "pg".
type server struct {
	t                    *testing.T
	process              *child.Process
	address, socket, ca  string
	rootToken, unsealKey string
}

func startServer(t *testing.T) *server {
	t.Helper()
	program, dir := testenv.NeedProgram(t, "vault"), testenv.TempDir(t)
	// A loopback address of its own, so that no other test takes the port.
	host := fmt.Sprintf("127.%d.%d.%d", 1+rand.IntN(250), 1+rand.IntN(250), 1+rand.IntN(250))
	listener, err := net.Listen("tcp", host+":0")
	testenv.Must(t, err)
	testenv.Must(t, listener.Close())
	s := &server{t: t, address: "https://" + listener.Addr().String(), socket: filepath.Join(dir, "socket"), ca: filepath.Join(dir, "ca.pem")}
	key := filepath.Join(dir, "key.pem")
	testenv.Run(t, testenv.NeedProgram(t, "openssl"), "req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
		"-subj", "/CN=vault", "-addext", "subjectAltName=IP:"+host, "-keyout", key, "-out", s.ca)
	config := file(t, fmt.Sprintf(`
		disable_mlock = true
		disable_clustering = true
		storage "inmem" {}
		listener "unix" { address = %q }
		listener "tcp" {
			address = %q
			tls_cert_file = %q
			tls_key_file = %q
		}`, s.socket, listener.Addr(), s.ca, key))
	log, err := os.Create(filepath.Join(dir, "log"))
	testenv.Must(t, err)
	defer log.Close() //nolint:errcheck // the server has its own descriptor
	cmd := exec.Command(program, "server", "-config", config)
	// Without a bus address, one of Vault's libraries starts a D-Bus daemon.
	cmd.Env, cmd.Stdout, cmd.Stderr = []string{"HOME=" + dir, "DBUS_SESSION_BUS_ADDRESS=unix:path=" + dir + "/none"}, log, log
	s.process = testenv.Start(t, cmd)
	testenv.Eventually(t, "Vault's start", func() bool {
		text, _ := os.ReadFile(log.Name())
		if !s.process.Running() {
			t.Fatalf("Vault ended:\n%s", text)
		}
		return s.status("GET", "sys/seal-status") == http.StatusOK
	})

	var secrets struct {
		Keys      []string
		RootToken string `json:"root_token"`
	}
	testenv.Must(t, json.Unmarshal(s.post("sys/init", `{"secret_shares": 1, "secret_threshold": 1}`), &secrets))
	s.rootToken, s.unsealKey = secrets.RootToken, secrets.Keys[0]
	s.unseal()
	s.post("sys/mounts/transit", `{"type": "transit"}`)
	s.post("transit/keys/pg", `{}`)
	// The policy that docs/keys.md gives.
	s.post("sys/policies/acl/pg", fmt.Sprintf(`{"policy": %q}`, `
		path "transit/encrypt/pg" { capabilities = ["update"] }
		path "transit/decrypt/pg" { capabilities = ["update"] }`))
	return s
}

// request uses the root token and the socket, and none of the code under test.
func (s *server) request(method, path, body string) (status int, answer []byte) {
	request, err := http.NewRequest(method, "http://vault/v1/"+path, strings.NewReader(body))
	testenv.Must(s.t, err)
	request.Header.Set("X-Vault-Token", s.rootToken)
	response, err := (&http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", s.socket) },
	}).RoundTrip(request)
	if err != nil {
		return 0, []byte(err.Error())
	}
	defer response.Body.Close() //nolint:errcheck // only read
	answer, err = io.ReadAll(response.Body)
	testenv.Must(s.t, err)
	return response.StatusCode, answer
}

func (s *server) status(method, path string) int {
	status, _ := s.request(method, path, "")
	return status
}

func (s *server) post(path, body string) []byte {
	s.t.Helper()
	status, answer := s.request("POST", path, body)
	if status/100 != 2 {
		s.t.Fatalf("%s: status %d: %s", path, status, answer)
	}
	return answer
}

func (s *server) unseal() {
	s.post("sys/unseal", fmt.Sprintf(`{"key": %q}`, s.unsealKey))
	testenv.Eventually(s.t, "Vault's unsealing", func() bool { return s.status("GET", "sys/mounts") == http.StatusOK })
}

// token returns a token with the least that tdefs needs.
func (s *server) token(ttl string) string {
	var answer struct {
		Auth struct {
			Token string `json:"client_token"`
		}
	}
	testenv.Must(s.t, json.Unmarshal(s.post("auth/token/create", fmt.Sprintf(`{"policies": ["pg"], "ttl": %q}`, ttl)), &answer))
	return answer.Auth.Token
}

package vault

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// vaultVolume is a volume with a slot on a real Vault.
type vaultVolume struct {
	*testenv.Volume
	*server
	t *testing.T
}

// expect unlocks through Vault, by giving the key file's slot the same key again.
func (v vaultVolume) expect(code int, text string, flags ...string) {
	v.t.Helper()
	r := testenv.TryTdefs(v.t, append([]string{"key", "change", v.Store, "--name", "default", "--new-key-file", v.KeyFile, "--vault-key", "pg"}, flags...)...)
	if r.Code != code || !strings.Contains(r.Output(), text) || strings.Contains(r.Output(), "hvs.") {
		v.t.Fatalf("%q: exit code %d, want %d with %q\n%s", flags, r.Code, code, text, r.Output())
	}
}

// data returns what the root token is told in the member "data".
func data[T any](s *server, method, path string) T {
	var answer struct{ Data T }
	_, text := s.request(method, path, "")
	testenv.Must(s.t, json.Unmarshal(text, &answer))
	return answer.Data
}

func (v vaultVolume) secretID() string {
	return data[struct {
		ID string `json:"secret_id"`
	}](v.server, "POST", "auth/approle/role/pg/secret-id").ID
}

func TestLogin(t *testing.T) {
	s := startServer(t)
	v := vaultVolume{testenv.NewVolume(t), s, t}
	ownHome(t)
	t.Setenv("VAULT_ADDR", s.address)
	t.Setenv("VAULT_CACERT", s.ca)
	audit := filepath.Join(testenv.TempDir(t), "audit.log")
	s.post("sys/audit/file", fmt.Sprintf(`{"type": "file", "options": {"file_path": %q}}`, audit))
	s.post("sys/auth/approle", `{"type": "approle"}`)
	s.post("auth/approle/role/pg", `{"token_policies": ["pg"], "role_id": "the-role"}`)
	testenv.Tdefs(t, "key", "add", v.Store, "--key-file", v.KeyFile, "--name", "vault",
		"--new-vault-key", "pg", "--new-vault-role-id", "the-role", "--new-vault-secret-id-file", file(t, v.secretID()))

	for name, test := range map[string]func(vaultVolume){
		"AppRole": testAppRole, "Kubernetes": testKubernetes, "sealed": testSealed, "refused": testRefusedMount,
	} {
		t.Run(name, func(t *testing.T) {
			own := *s
			own.t = t
			test(vaultVolume{v.Volume, &own, t})
		})
	}
	if left := data[struct{ Keys []string }](s, "LIST", "auth/token/accessors").Keys; len(left) != 1 {
		t.Errorf("Vault has %d tokens, want only the root's", len(left))
	}
	checkAuditLog(v, audit)
}

func testAppRole(v vaultVolume) {
	id := v.secretID()
	saved := file(v.t, "\ufeff"+id+"\r\n")
	v.expect(0, "", "--vault-role-id", "the-role", "--vault-secret-id-file", saved)
	v.expect(1, "secret ID has neither expired", "--vault-role-id", "other", "--vault-secret-id-file", saved)
	v.expect(1, "enabled at auth/nowhere", "--vault-role-id", "the-role", "--vault-secret-id-file", saved, "--vault-auth-mount", "nowhere")
	v.expect(2, "without a role ID", "--vault-secret-id-file", saved)
	v.expect(2, "more than one way", "--vault-role-id", "the-role", "--vault-token-file", saved)
	// NEW logs in its own way.
	testenv.Tdefs(v.t, "key", "change", v.Store, "--vault-key", "pg", "--vault-token-file", file(v.t, v.rootToken),
		"--new-vault-key", "pg", "--new-vault-role-id", "the-role", "--new-vault-secret-id-file", saved)

	v.t.Setenv("VAULT_ROLE_ID", "the-role")
	v.t.Setenv("VAULT_SECRET_ID", id)
	v.expect(0, "")
	testenv.NeedFUSE(v.t)
	if env := testenv.Tdefs(v.t, "run", "--vault-key", "pg", v.Store, v.Dir, "--", "env"); strings.Contains(env, id) {
		v.t.Error("the command of run sees the secret ID")
	}
	// A token in the environment or the home directory comes first.
	home := v.t.TempDir()
	v.t.Setenv("HOME", home)
	testenv.Must(v.t, os.WriteFile(filepath.Join(home, ".vault-token"), []byte("stale"), 0o600))
	v.expect(1, "has expired")
	v.t.Setenv("HOME", v.t.TempDir())
	v.t.Setenv("VAULT_TOKEN", "stale")
	v.expect(1, "has expired")
	v.expect(0, "", "--vault-role-id", "the-role")
}

// serviceAccountToken returns a JWT that only the mock accepts.
func serviceAccountToken(name string) string {
	encode := func(text string) string { return base64.RawURLEncoding.EncodeToString([]byte(text)) }
	return encode(`{"alg": "RS256"}`) + "." + encode(fmt.Sprintf(`{"aud": ["vault"], "sub": "system:serviceaccount:db:%s",
		"kubernetes.io": {"namespace": "db", "serviceaccount": {"name": %[1]q, "uid": "1"}}}`, name)) + "." + encode("signature")
}

func testKubernetes(v vaultVolume) {
	good := serviceAccountToken("tdefs")
	reviewer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review struct{ Spec struct{ Token string } }
		err := json.NewDecoder(r.Body).Decode(&review)
		fmt.Fprintf(w, `{"status": {"authenticated": %t, "audiences": ["vault"], "user": {"username": "system:serviceaccount:db:tdefs", "uid": "1"}}}`,
			err == nil && review.Spec.Token == good)
	}))
	defer reviewer.Close()
	v.post("sys/auth/cluster/a", `{"type": "kubernetes"}`)
	v.post("auth/cluster/a/config", fmt.Sprintf(`{"kubernetes_host": %q, "disable_local_ca_jwt": true}`, reviewer.URL))
	v.post("auth/cluster/a/role/pg", `{"bound_service_account_names": "tdefs", "bound_service_account_namespaces": "db", "audience": "vault", "token_policies": "pg"}`)

	v.t.Setenv("VAULT_AUTH_MOUNT", "cluster/a")
	v.t.Setenv("VAULT_JWT_FILE", file(v.t, good+"\n"))
	v.expect(0, "", "--vault-kubernetes-role", "pg")
	v.expect(1, "was refused", "--vault-kubernetes-role", "other")
	for _, bad := range []string{serviceAccountToken("other"), good + "AAAA"} {
		v.expect(1, "names this service account", "--vault-kubernetes-role", "pg", "--vault-jwt-file", file(v.t, bad))
	}
	v.t.Setenv("VAULT_KUBERNETES_ROLE", "pg")
	v.expect(0, "")
}

func testSealed(v vaultVolume) {
	login := []string{"--vault-role-id", "the-role", "--vault-secret-id-file", file(v.t, v.secretID())}
	v.post("sys/seal", `{}`)
	v.expect(1, "gave up after 1s", append(login, "--key-timeout", "1s")...)

	said, err := os.Create(filepath.Join(v.t.TempDir(), "stderr"))
	testenv.Must(v.t, err)
	defer said.Close() //nolint:errcheck // tdefs has its own descriptor
	cmd := exec.Command(testenv.Binary(v.t), append([]string{"key", "rotate", v.Store, "--vault-key", "pg", "--key-timeout", "1h"}, login...)...)
	cmd.Stderr = said
	process := testenv.Start(v.t, cmd)
	testenv.Eventually(v.t, "the notice", func() bool {
		text, _ := os.ReadFile(said.Name())
		return strings.Contains(string(text), "waiting up to 1h0m0s") && strings.Contains(string(text), "sealed")
	})
	v.unseal()
	testenv.Must(v.t, process.Wait(testenv.Timeout))
}

// A refused mount must not wait out its hour.
func testRefusedMount(v vaultVolume) {
	wrong := file(v.t, "wrong")
	for _, login := range [][]string{{"--vault-token-file", wrong}, {"--vault-role-id", "the-role", "--vault-secret-id-file", wrong}} {
		for systemd, want := range map[string]int{"": 1, filepath.Join(v.t.TempDir(), "notify"): 6} {
			v.t.Setenv("NOTIFY_SOCKET", systemd)
			r := testenv.TryTdefs(v.t, append([]string{"mount", "--foreground", "--key-timeout", "1h", "--vault-key", "pg", v.Store, v.Dir}, login...)...)
			if r.Code != want || !strings.Contains(r.Stderr, "credential was refused") {
				v.t.Errorf("%q: exit code %d, want %d\n%s", login, r.Code, want, r.Stderr)
			}
		}
	}
}

func checkAuditLog(v vaultVolume, path string) {
	id, err := os.ReadFile(filepath.Join(v.Store, "volume-id"))
	testenv.Must(v.t, err)
	log, err := os.ReadFile(path)
	testenv.Must(v.t, err)
	want := "tdefs (volume " + strings.TrimSpace(string(id)) + ")"
	seen := map[string]int{}
	for line := range strings.Lines(string(log)) {
		var entry struct {
			Request struct {
				Path    string
				Headers map[string][]string
			}
		}
		testenv.Must(v.t, json.Unmarshal([]byte(line), &entry))
		if r := entry.Request; strings.HasSuffix(r.Path, "/login") || strings.Contains(r.Path, "crypt/pg") {
			seen[r.Path]++
			if got := strings.Join(r.Headers["user-agent"], ""); got != want {
				v.t.Fatalf("%s was called by %q, want %q", r.Path, got, want)
			}
		}
	}
	if seen["transit/decrypt/pg"] == 0 || seen["auth/approle/login"] == 0 {
		v.t.Errorf("the audit log has only %v", seen)
	}
}

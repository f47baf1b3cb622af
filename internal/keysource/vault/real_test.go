package vault

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// TestRealVault takes one volume through all that can happen to its server.
func TestRealVault(t *testing.T) {
	s := startServer(t)
	v := testenv.NewVolume(t) // builds tdefs while HOME still has Go's caches
	home := ownHome(t)
	token := s.token("24h")
	t.Setenv("VAULT_ADDR", s.address)
	t.Setenv("VAULT_CACERT", s.ca)
	t.Setenv("VAULT_TOKEN", token)

	expect := func(code int, text string, args ...string) {
		t.Helper()
		r := testenv.TryTdefs(t, args...)
		if r.Code != code || !strings.Contains(r.Output(), text) || strings.Contains(r.Output(), "hvs.") {
			t.Fatalf("%q: exit code %d, want %d with %q\n%s", args, r.Code, code, text, r.Output())
		}
	}
	// unlock replaces the key file's slot with the same key, by way of Vault.
	unlock := func(code int, text string, flags ...string) {
		t.Helper()
		expect(code, text, append([]string{"key", "change", v.Store, "--name", "default", "--new-key-file", v.KeyFile, "--vault-key", "pg"}, flags...)...)
	}
	add := []string{"key", "add", v.Store, "--key-file", v.KeyFile, "--name", "vault"}
	root := file(t, s.rootToken)

	// A mistyped name makes no key, even with a token that may.
	expect(1, "key not found", append(add, "--vault-token-file", root, "--new-vault-key", "typo")...)
	if status := s.status("GET", "transit/keys/typo"); status != http.StatusNotFound {
		t.Fatalf("the mistyped key answers %d", status)
	}
	expect(1, "is mounted at nowhere/", append(add, "--new-vault-token-file", root, "--new-vault-key", "nowhere/pg")...)
	expect(0, "Added", append(add, "--new-vault-key", "transit/pg")...)
	unlock(0, "Changed")
	keyring, err := os.ReadFile(filepath.Join(v.Store, "keyring.json"))
	if testenv.Must(t, err); strings.Contains(string(keyring), "127.") {
		t.Error("the keyring holds the server's address")
	}

	// Each way to give the settings.
	unlock(0, "", "--vault-addr", "unix://"+s.socket)
	unlock(0, "", "--vault-addr", s.address+"/", "--vault-token-file", file(t, "\ufeff"+token+"\r\n"))
	t.Setenv("VAULT_CACERT", "")
	unlock(1, "--vault-cacert")
	unlock(0, "", "--vault-cacert", s.ca)
	t.Setenv("BAO_CAPATH", filepath.Dir(s.ca))
	t.Setenv("VAULT_TOKEN", "")
	unlock(1, "the token is missing")
	testenv.Must(t, os.WriteFile(filepath.Join(home, ".vault-token"), []byte(token), 0o600))
	unlock(0, "")

	// Another key, in an engine that is mounted deeper.
	s.post("sys/mounts/team/db", `{"type": "transit"}`)
	s.post("team/db/keys/other", `{}`)
	unlock(3, "wrong secret", "--vault-token-file", root, "--vault-key", "team/db/other")

	// An expired token.
	brief := file(t, s.token("1s"))
	testenv.Eventually(t, "the token's expiry", func() bool {
		return testenv.TryTdefs(t, "key", "change", v.Store, "--vault-key", "pg", "--new-vault-key", "pg", "--vault-token-file", brief).Code != 0
	})
	unlock(1, "has expired", "--vault-token-file", brief)

	// A rotated key opens the slot until its old version is barred.
	s.post("transit/keys/pg/rotate", `{}`)
	unlock(0, "")
	s.post("transit/keys/pg/config", `{"min_decryption_version": 2}`)
	unlock(1, "min_decryption_version")
	expect(0, "Changed", "key", "change", v.Store, "--name", "vault", "--key-file", v.KeyFile, "--new-vault-key", "pg")
	unlock(0, "")

	// A sealed server.
	s.post("sys/seal", `{}`)
	unlock(1, "sealed (status 503)", "--key-timeout", "2s")
	s.unseal()

	// The command of run could unlock the keyring with the token.
	testenv.NeedFUSE(t)
	t.Setenv("BAO_TOKEN", token)
	expect(0, "VAULT_ADDR=", "run", "--vault-key", "pg", v.Store, v.Dir, "--", "sh", "-c", "env | grep -e ^VAULT_ -e ^BAO_")

	// A mounted volume outlives the server.
	t.Cleanup(func() { testenv.TryTdefs(t, "unmount", v.Dir) })
	testenv.Tdefs(t, "mount", "--vault-key", "pg", v.Store, v.Dir)
	testenv.Must(t, s.process.Kill())
	unlock(1, "unreachable", "--key-timeout", "1s")
	testenv.Must(t, os.WriteFile(v.Path("row"), []byte("still here"), 0o600))
	testenv.Tdefs(t, "unmount", v.Dir)
	v.Mount()
	if row, err := os.ReadFile(v.Path("row")); string(row) != "still here" {
		t.Errorf("read %q, %v", row, err)
	}
	v.Unmount()
}

package keysource

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tdefs/tdefs/blockcipher"
	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/keys"
)

func TestWrapCommands(t *testing.T) {
	testenv.NeedProgram(t, "openssl")
	crypt := func(password string) string {
		return `openssl enc -aes-256-ctr -pbkdf2 -pass "pass:${TDEFS_VOLUME:?}` + password + `"`
	}
	keyring := keyringOf(t, Source{WrapCommand: crypt("a"), UnwrapCommand: crypt("a") + " -d"})
	testenv.Must(t, try(t, Source{UnwrapCommand: crypt("a") + " -d"}, keyring))
	testenv.Must(t, try(t, Source{UnwrapCommand: crypt("a") + " -d | od -An -v -tx1"}, keyring))
	if err := try(t, Source{UnwrapCommand: crypt("b") + " -d"}, keyring); !errors.Is(err, keys.ErrWrongSecret) {
		t.Errorf("another key gave %v", err)
	}
	err := try(t, Source{UnwrapCommand: "echo access denied >&2; exit 1"}, keyring)
	if wantError(t, err, "access denied"); errors.Is(err, keys.ErrWrongSecret) {
		t.Error("a failed command counts as a wrong secret")
	}
	wantError(t, try(t, Source{UnwrapCommand: "cat"}, keyring), "expected 32 raw bytes")

	_, err = Source{UnwrapCommand: "cat"}.NewSecret(t.Context(), keyring.Path())
	wantError(t, err, "needs a wrap command")
	secret, err := Source{WrapCommand: "base64", UnwrapCommand: "base64 -d"}.NewSecret(t.Context(), keyring.Path())
	testenv.Must(t, err)
	_, err = keys.New(t.Context(), keyring.Path(), blockcipher.AES256XTS, secret)
	wantError(t, err, "in the clear")
}

// recipe runs, in a new directory, the shell block under a heading of
// docs/keys.md, and returns the commands that it leaves in $wrap and $unwrap.
func recipe(t *testing.T, heading string) Source {
	t.Helper()
	page, err := os.ReadFile(testenv.Source(t, "docs/keys.md"))
	testenv.Must(t, err)
	_, section, _ := strings.Cut(string(page), "\n### "+heading+"\n")
	_, block, _ := strings.Cut(section, "```sh\n")
	script, _, found := strings.Cut(block, "```")
	if !found {
		t.Fatalf("no recipe under %q", heading)
	}
	dir := t.TempDir()
	cmd := exec.Command("sh", "-ec", "{\n"+script+"} >&2\n"+`printf '%s\0%s' "$wrap" "$unwrap"`)
	cmd.Dir = dir
	wrap, unwrap, _ := strings.Cut(testenv.RunCommand(t, cmd), "\x00")
	t.Chdir(dir)
	return Source{WrapCommand: wrap, UnwrapCommand: unwrap, Timeout: testenv.Timeout}
}

func TestPKCS11Recipe(t *testing.T) {
	testenv.NeedProgram(t, "pkcs11-tool")
	t.Setenv("SOFTHSM2_CONF", file(t, "directories.tokendir = "+t.TempDir()+"\n"))
	t.Setenv("PIN", "1234")
	testenv.Run(t, testenv.NeedProgram(t, "softhsm2-util"), "--init-token", "--free", "--label", "tdefs", "--pin", "1234", "--so-pin", "5678")

	source := recipe(t, "PKCS#11")
	keyring := keyringOf(t, source)
	source.WrapCommand = ""
	testenv.Must(t, try(t, source, keyring))
	t.Setenv("PIN", "4321")
	wantError(t, try(t, source, keyring), "CKR_PIN_INCORRECT")
}

// startTPM points the tools at a new software TPM, and at nothing else.
func startTPM(t *testing.T, state string) (stop func()) {
	t.Helper()
	socket := filepath.Join(testenv.TempDir(t), "tpm")
	t.Setenv("TPM2TOOLS_TCTI", "swtpm:path="+socket)
	tpm := testenv.Start(t, exec.Command(testenv.NeedProgram(t, "swtpm"), "socket", "--tpm2", "--tpmstate", "dir="+state,
		"--server", "type=unixio,path="+socket, "--ctrl", "type=unixio,path="+socket+".ctrl", "--flags", "not-need-init,startup-clear"))
	testenv.Eventually(t, "swtpm", func() bool {
		if !tpm.Running() {
			t.Fatalf("swtpm ended: %v", tpm.Wait(testenv.Timeout))
		}
		return testenv.Try(t, "tpm2_getrandom", "1").Code == 0
	})
	return func() { testenv.Must(t, tpm.Kill()) }
}

func TestTPM2Recipe(t *testing.T) {
	testenv.NeedProgram(t, "tpm2_getrandom")
	state := t.TempDir()
	stop := startTPM(t, state)
	source := recipe(t, "TPM 2.0")
	keyring := keyringOf(t, source)

	// The key outlasts a reboot, and stays with its machine.
	stop()
	startTPM(t, state)
	testenv.Must(t, try(t, source, keyring))
	startTPM(t, t.TempDir())
	wantError(t, try(t, recipe(t, "TPM 2.0"), keyring), "the unwrap command failed")
}

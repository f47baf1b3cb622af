package audit

import (
	"encoding/hex"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

func keyFindings(t *testing.T, store string, fstab ...string) Report {
	a := auditor{system: systemWith(nil, "etc/fstab", strings.Join(fstab, "\n"))}
	a.checkKeys(t.Context(), store)
	return Report{Findings: a.findings}
}

func TestKeysBesideTheStore(t *testing.T) {
	v := testenv.NewVolume(t)
	key, err := os.ReadFile(v.KeyFile)
	testenv.Must(t, err)
	raw, err := hex.DecodeString(strings.TrimSpace(string(key)))
	testenv.Must(t, err)
	write := func(path, text string) string {
		testenv.Must(t, os.WriteFile(path, []byte(text), 0o600))
		return path
	}
	beside := filepath.Dir(v.Store)

	stranger := write(filepath.Join(beside, "other.key"), strings.Repeat("ab", 32))
	write(filepath.Join(beside, "notes"), "nothing secret\n")
	expect(t, keyFindings(t, v.Store))

	passphrase := write(filepath.Join(beside, "Passphrase.txt"), "correct horse battery staple\n")
	testenv.Tdefs(t, "key", "add", "--key-file", v.KeyFile, "--new-passphrase-file", passphrase, "--name", "dba", v.Store)
	inside := write(filepath.Join(v.Store, "x"), string(raw))
	windows := write(filepath.Join(beside, "y"), "\ufeff"+strings.ToUpper(hex.EncodeToString(raw))+"\r\n")
	expect(t, keyFindings(t, v.Store), "leak key "+passphrase, "leak key "+inside, "leak key "+windows)

	// With the keyring elsewhere, they cannot be tried.
	testenv.Must(t, os.Remove(filepath.Join(v.Store, "keyring.json")))
	expect(t, keyFindings(t, v.Store), "warning key "+passphrase, "warning key "+inside, "warning key "+windows, "warning key "+stranger)
}

// Whatever tdefs takes as a secret, the audit must recognize.
func TestEveryFormOfKeyIsFound(t *testing.T) {
	const typed = "this is my secret key for pg 15\n"
	digits := hex.EncodeToString([]byte(typed))
	var utf16 strings.Builder
	for _, digit := range digits {
		utf16.WriteString(string(digit) + "\x00")
	}
	store := filepath.Join(testenv.TempDir(t), "store")
	var want []string
	for name, text := range map[string]string{
		"typed":    typed,
		"xxd":      digits[:60] + "\n" + digits[60:] + "\n",
		"od":       regexp.MustCompile(`..`).ReplaceAllString(digits, " $0") + "\r\n",
		"notepad":  "\xff\xfe" + utf16.String(),
		"hex.pass": strings.Repeat("ab", 32),
	} {
		path := filepath.Join(filepath.Dir(store), name)
		testenv.Must(t, os.WriteFile(path, []byte(text), 0o600))
		want = append(want, "leak key "+path)
	}
	key := filepath.Join(filepath.Dir(store), "xxd")
	testenv.Tdefs(t, "init", "--key-file", key, store)
	testenv.Tdefs(t, "key", "add", "--key-file", key, "--new-passphrase-file", filepath.Join(filepath.Dir(store), "hex.pass"), "--name", "dba", store)
	expect(t, keyFindings(t, store), want...)
}

func TestKeyFileOnTheStoresDisk(t *testing.T) {
	v := testenv.MountedVolume(t)
	// The control socket may open a moment after the mount answers.
	testenv.Eventually(t, "a warning", func() bool { return keyFindings(t, v.Store).Count(Warning) > 0 })
	expect(t, keyFindings(t, v.Store), "warning key "+v.KeyFile)

	v.Unmount()
	entry := v.Store + " /srv/pg fuse.tdefs nofail,key-file=" + v.KeyFile + ",ro 0 0"
	expect(t, keyFindings(t, v.Store, "", "#"+entry, "/other"+entry))
	expect(t, keyFindings(t, v.Store, entry), "warning key "+v.KeyFile)
}

func TestCredentialWithoutTPM(t *testing.T) {
	testenv.NeedRoot(t)
	t.Setenv("SYSTEMD_CREDENTIAL_SECRET", filepath.Join(t.TempDir(), "host.secret"))
	machineID := filepath.Join(t.TempDir(), "machine-id")
	testenv.Must(t, os.WriteFile(machineID, []byte(strings.Repeat("1", 32)+"\n"), 0o644))
	// systemd-creds needs a machine id, which an image that never booted lacks.
	sealed := testenv.Run(t, "unshare", "--mount", "sh", "-ec", `mount --bind "$0" /etc/machine-id; exec "$@"`, machineID,
		testenv.NeedProgram(t, "systemd-creds"), "encrypt", "--with-key=host", "--name=tdefs-db", testenv.NewKeyFile(t), "-")

	a := auditor{system: systemWith(nil, "etc/credstore.encrypted/tdefs-db", sealed)}
	a.checkSecretFile("/var/lib/tdefs/db", "/run/credentials/tdefs@db.service/tdefs-db")
	expect(t, Report{Findings: a.findings}, "warning key /etc/credstore.encrypted/tdefs-db")
}

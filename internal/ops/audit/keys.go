package audit

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/daemon/control"
	"github.com/tdefs/tdefs/internal/keylog"
	"github.com/tdefs/tdefs/internal/keysource"
	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/keys"
)

const keyFix = "move it to another machine, seal it with a TPM or use a key service; then replace it with tdefs key change, tdefs key rotate and tdefs rekey"

// checkKeys looks for a volume's secret where a thief of its store would find
// it, and checks the place where the store lies.
func (a *auditor) checkKeys(ctx context.Context, dir string) {
	store, err := store.Open(dir)
	if err != nil {
		a.add(Finding{Warning, "key", dir, fmt.Sprintf("cannot look for keys beside the store: %v", err), "run as root"})
		return
	}
	defer store.Close() //nolint:errcheck // never locked, so there is nothing to sync

	for _, warning := range store.Warnings() {
		a.add(Finding{Warning, "store", dir, warning, "stop the cluster, unmount the volume, and move the store as it is"})
	}
	before := len(a.findings)
	// Without the daemon less is known, and without the keyring nothing is certain.
	status, _ := control.Query(ctx, store)
	keyring, _ := keys.Load(cmp.Or(status.Keyring, store.KeyringPath()))
	a.checkNeighbours(ctx, dir, keyring)
	if len(a.findings) == before {
		for _, path := range a.secretFiles(dir, status.PID) {
			a.checkSecretFile(dir, path)
		}
	}
	if len(a.findings) == before {
		a.add(Finding{Level: OK, Check: "key", Path: dir, Message: "no key was found beside the store " + dir})
	}
}

const (
	maxSecretFile = 1024
	// Trying a passphrase takes a run of Argon2.
	maxPassphrases = 4
)

var secretName = regexp.MustCompile(`(?i)pass|secret|recovery|key|\.pw$`)

// checkNeighbours tries the small files in and next to a store on its keyring,
// which may be nil.
func (a *auditor) checkNeighbours(ctx context.Context, store string, keyring *keys.Keyring) {
	budgets := map[bool]int{true: maxPassphrases, false: maxPassphrases} // so that other volumes' keys use up only their own
	for _, path := range append(smallFiles(store), smallFiles(filepath.Dir(store))...) {
		text, err := readSmall(path)
		if err != nil {
			continue
		}
		// Each is nil unless tdefs would take the file as such.
		key, _ := keysource.ParseKeyFile([]byte(text))
		var passphrase *keys.Secret
		if secretName.MatchString(filepath.Base(path)) {
			passphrase, _ = keysource.ParsePassphraseFile([]byte(text))
		}
		isKey := key != nil && !keysource.TypedKey([]byte(text))
		unlocks := func(secret *keys.Secret) bool {
			if keyring == nil || secret == nil {
				return false
			}
			// Only a success is recorded: the other files are not attempts at a secret.
			unlocked, err := keyring.Unlock(ctx, secret)
			if err == nil {
				keylog.Log{Command: "audit", Store: store}.Unlocked(unlocked)
			}
			return err == nil
		}
		if passphrase != nil {
			budgets[isKey]--
		}
		affordable := budgets[isKey] >= 0
		switch {
		case unlocks(key) || affordable && unlocks(passphrase):
			a.add(Finding{Leak, "key", path, fmt.Sprintf("%s unlocks the store %s, and is kept beside it", path, store), keyFix})
		case isKey && keyring == nil, !isKey && passphrase != nil && (keyring == nil || !affordable):
			a.add(Finding{Warning, "key", path, fmt.Sprintf("%s, beside the store %s, looks like a secret", path, store), "if it is one, " + keyFix})
		}
	}
}

func smallFiles(dir string) (paths []string) {
	entries, _ := os.ReadDir(dir) // it returns what it could read
	for _, entry := range entries {
		if !entry.Type().IsRegular() || slices.Contains([]string{store.IDName, keylog.Name, keylog.OldName}, entry.Name()) ||
			strings.HasPrefix(entry.Name(), store.KeyringName) {
			continue
		}
		if info, err := entry.Info(); err == nil && info.Size() <= maxSecretFile {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths
}

// checkSecretFile checks the file from which a store's daemon took its secret.
func (a *auditor) checkSecretFile(store, path string) {
	if strings.HasPrefix(path, "/run/credentials/") {
		name := "etc/credstore.encrypted/" + filepath.Base(path)
		if sealed, err := fs.ReadFile(a.system, name); err == nil && sealedByHostKey(sealed) {
			a.add(Finding{Warning, "key", "/" + name,
				fmt.Sprintf("/%s is sealed only with /var/lib/systemd/credential.secret, so a copy of this machine's disks unlocks %s", name, store),
				"seal it again with systemd-creds encrypt --with-key=tpm2, or use a key service"})
		}
		return
	}
	var file, dir unix.Stat_t
	if unix.Stat(path, &file) == nil && unix.Stat(store, &dir) == nil && file.Dev == dir.Dev {
		a.add(Finding{Warning, "key", path,
			fmt.Sprintf("%s unlocks %s and is on the same file system, so a copy of that disk holds both", path, store), keyFix})
	}
}

// hostKeyID starts a systemd credential that no TPM protects.
const hostKeyID = "\x5a\x1c\x6a\x86\xdf\x9d\x40\x96\xb1\xd5\xa6\x5e\x08\x62\xf1\x9a"

func sealedByHostKey(sealed []byte) bool {
	raw, _ := base64.StdEncoding.DecodeString(string(sealed)) // only the start matters
	return bytes.HasPrefix(raw, []byte(hostKeyID))
}

var secretOption = regexp.MustCompile(`[ \t,-](?:key|passphrase)[-_]file[= ](/[^ \t\n,]+)`)

// secretFiles returns the files that are known to hold a store's secret: those
// that /etc/fstab names for it, and that of a daemon in the foreground.
func (a *auditor) secretFiles(store string, pid int) (paths []string) {
	fstab, _ := fs.ReadFile(a.system, "etc/fstab") // a container has none
	for line := range strings.Lines(string(fstab)) {
		if match := secretOption.FindStringSubmatch(line); match != nil && filepath.Clean(strings.Fields(line)[0]) == store {
			paths = append(paths, match[1])
		}
	}
	args, _ := commandLine(pid) // none without a daemon
	for i, arg := range args {
		name, path, joined := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		if !joined && i+1 < len(args) {
			path = args[i+1]
		}
		if (name == "key-file" || name == "passphrase-file") && filepath.IsAbs(path) {
			paths = append(paths, path)
		}
	}
	return paths
}

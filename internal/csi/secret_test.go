package csi_test

import (
	"encoding/hex"
	"os"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/tdefs/tdefs/internal/dev/csirig"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

const (
	goodKey  = "5b1e0c7d9a4f3e2b8c6d1a0f7e9b4c3d2a5f8e1b0c7d6a9f4e3b2c1d8a7f6e5b"
	wrongKey = "00c7d9a4f3e2b8c6d1a0f7e9b4c3d2a5f8e1b0c7d6a9f4e3b2c1d8a7f6e5b1e2"
)

func TestASecretThatOnlyKubeletReads(t *testing.T) {
	d := csirig.Running(t)
	c := d.Claim("db")
	c.Parameters = map[string]string{"fromSecret": "true"}
	testenv.Must(t, c.Create())
	with := func(entry, value string) csirig.Claim {
		other := c.ForPod("other")
		other.Secret = map[string]string{entry: value}
		return other
	}
	// The driver's default must not stand in.
	refused(t, c.Publish(), codes.FailedPrecondition, "node-publish-secret-name")
	refused(t, with("password", goodKey).Publish(), codes.InvalidArgument, "entries key and passphrase")
	refused(t, with("key", goodKey[:40]).Publish(), codes.InvalidArgument, "40 hex digits")
	refused(t, with("key", "this is my secret key for pg 15\n").Publish(), codes.InvalidArgument, "too weak")

	c.Secret = map[string]string{"key": goodKey}
	testenv.Must(t, c.Publish())
	writeRow(t, c.Target)
	refused(t, with("key", wrongKey).Publish(), codes.PermissionDenied, "wrong")
	testenv.Must(t, c.Unpublish())
	refused(t, with("key", wrongKey).Publish(), codes.PermissionDenied, "wrong")
	checkAbsent(t, c.ForPod("other").Target)
	saved := with("key", "\ufeff"+strings.ToUpper(goodKey)+"\r\n")
	testenv.Must(t, saved.Publish())
	checkRow(t, saved.Target)
	testenv.Must(t, saved.Unpublish())

	raw, err := hex.DecodeString(goodKey)
	testenv.Must(t, err)
	for _, secret := range []string{row, goodKey[:40], wrongKey, string(raw)} {
		if found := testenv.FindMarker(t, d.Dir, secret); len(found) > 0 {
			t.Errorf("%q is in %q", secret, found)
		}
	}
}

func TestASecretThatTheProvisionerReads(t *testing.T) {
	d := csirig.New(t)
	d.Flags = nil
	d.Start()
	c := d.Claim("db")
	refused(t, c.Create(), codes.FailedPrecondition, "no default secret")
	c.Parameters = map[string]string{"vaultKey": "db"}
	refused(t, c.Create(), codes.FailedPrecondition, "no Vault")
	checkNothingLeft(t, d)

	c.Parameters, c.Secret = nil, map[string]string{"passphrase": "correct horse battery staple"}
	testenv.Must(t, c.Create())
	wrong := c
	wrong.Secret = map[string]string{"key": goodKey}
	refused(t, wrong.Publish(), codes.PermissionDenied, "db")
	testenv.Must(t, c.Publish())
	writeRow(t, c.Target)
}

func TestALostKeyringIsNeverReplaced(t *testing.T) {
	d := csirig.Running(t)
	c := d.Published("db")
	writeRow(t, c.Target)
	testenv.Must(t, c.Unpublish())
	testenv.Must(t, os.Rename(c.Path("keyring.json"), d.Dir+"/copy"))
	testenv.Must(t, c.Create())
	if err := c.Publish(); err == nil || !strings.Contains(err.Error(), "keyring") {
		t.Fatalf("a publish with no keyring: %v", err)
	}
	checkProblems(t, c, "KeyringUnreadable", "NotMounted")
	testenv.Must(t, os.Rename(d.Dir+"/copy", c.Path("keyring.json")))
	testenv.Must(t, c.Publish())
	checkRow(t, c.Target)
}

func TestDeletionDestroysTheKeyring(t *testing.T) {
	d := csirig.Running(t)
	c := d.Claim("db")
	testenv.Must(t, c.Create())
	keyring, err := os.Open(c.Path("keyring.json"))
	testenv.Must(t, err)
	defer keyring.Close() //nolint:errcheck // only read
	testenv.Must(t, c.Delete())
	left := make([]byte, 100)
	_, err = keyring.Read(left)
	testenv.Must(t, err)
	if strings.Trim(string(left), "\x00") != "" {
		t.Errorf("the keyring's blocks still hold %q", left)
	}
	checkNothingLeft(t, d)
}

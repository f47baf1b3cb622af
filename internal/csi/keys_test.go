package csi_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/csirig"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

func TestKeyLogAndRescuedKeyring(t *testing.T) {
	d := csirig.Running(t)
	c := d.Published("db")
	testenv.Eventually(t, "the records", func() bool {
		log := testenv.Tdefs(t, "key", "log", filepath.Dir(c.Path("keyring.json")))
		return strings.Contains(log, "tdefs-csi  create") && strings.Contains(log, "tdefs-csi  unlock")
	})
	testenv.Must(t, os.Remove(c.Path("keyring.json")))
	testenv.Must(t, c.Unpublish())
	rescued, err := os.Open(c.Path("keyring.json.rescued"))
	testenv.Must(t, err)
	defer rescued.Close() //nolint:errcheck // only read

	testenv.Must(t, c.Delete())
	left := make([]byte, 100)
	if _, err := rescued.Read(left); err != nil || strings.Trim(string(left), "\x00") != "" {
		t.Errorf("the rescued keyring's blocks still hold %q, %v", left, err)
	}
	checkNothingLeft(t, d)
}

package docker

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/keysource"
)

const (
	// keyNameFile, in a store, names the volume's key in the key directory.
	keyNameFile = "docker-key"
	keySuffix   = ".key"
)

// source returns the source of a named key or, for "", of the default secret.
func (p *Plugin) source(key string) (keysource.Source, error) {
	switch {
	case key == "" && p.Secret.Named():
		return p.Secret, nil
	case key == "":
		return keysource.Source{}, failure.WithHint(errors.New("no key: the plugin has no default secret"),
			"start it with --key-file or another UNLOCK flag, or create the volume with the option key=NAME")
	case p.KeyDir == "":
		return keysource.Source{}, failure.WithHint(errors.New("no key: the plugin has no directory of named keys"),
			"start it with --key-dir")
	}
	path := filepath.Join(p.KeyDir, key+keySuffix)
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return keysource.Source{}, failure.WithHint(fmt.Errorf("no key named %q", key), "the plugin looked for %s", path)
	}
	return keysource.Source{KeyFile: path, Timeout: p.Secret.Timeout}, nil
}

// key returns the source of the volume's secret.
func (v *dockerVolume) key() (keysource.Source, error) {
	name, err := v.keyName()
	if err != nil {
		return keysource.Source{}, err
	}
	return v.plugin.source(name)
}

// keyName returns the name of the volume's key, or "" for the default secret.
func (v *dockerVolume) keyName() (string, error) {
	text, err := v.Note(keyNameFile)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	name := strings.TrimSpace(string(text))
	if err := checkKeyName(name); err != nil {
		return "", fmt.Errorf("the line in %s: %w", filepath.Join(v.Dir, keyNameFile), err)
	}
	return name, nil
}

package docker

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/tdefs/tdefs/internal/mount"
	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/keys"
)

const (
	mountpointName = "_plaintext"
	claimsName     = "claims.json"
)

// errNoSuchVolume is worded as engines expect: Podman looks for the text.
var errNoSuchVolume = errors.New("no such volume")

// A dockerVolume is the paths that belong to a valid name, which may be unused.
type dockerVolume struct {
	plugin     *Plugin
	name       string
	store      string
	mountDir   string
	mountpoint string
}

func (p *Plugin) volume(name string) (*dockerVolume, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	mountDir := filepath.Join(p.MountDir, name)
	return &dockerVolume{p, name, filepath.Join(p.Root, name), mountDir, filepath.Join(mountDir, mountpointName)}, nil
}

func (v *dockerVolume) keyringPath() string { return filepath.Join(v.store, store.KeyringName) }
func (v *dockerVolume) claimsPath() string  { return filepath.Join(v.mountDir, claimsName) }

// checkExists returns errNoSuchVolume unless the name is a store's. A link or
// another directory in the root is no volume, and so is never removed.
func (v *dockerVolume) checkExists() error {
	info, err := os.Lstat(v.store)
	if err == nil && info.IsDir() {
		if _, err = os.Lstat(v.keyringPath()); err != nil {
			_, err = os.Lstat(filepath.Join(v.store, store.IDName))
		}
		if err == nil {
			return nil
		}
	}
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w: %s", errNoSuchVolume, v.name)
	}
	return err
}

// description is a volume as Get and List show it, to anyone who can use the engine.
type description struct {
	Name       string
	Mountpoint string            `json:",omitempty"`
	CreatedAt  time.Time         `json:",omitzero"`
	Status     map[string]string `json:",omitempty"`
}

// describe needs no key, and reports damage in the status: an engine forgets
// a volume for which Get fails.
func (v *dockerVolume) describe() (description, error) {
	if err := v.checkExists(); err != nil {
		return description{}, err
	}
	d := description{Name: v.name, Status: map[string]string{"store": v.store, "state": string(unmounted)}}
	if info, err := os.Lstat(filepath.Join(v.store, store.IDName)); err == nil {
		d.CreatedAt = info.ModTime().UTC().Truncate(time.Second) // the file is written once
	}
	if err := errors.Join(v.describeKeys(&d), v.describeMount(&d)); err != nil {
		d.Status["problem"] = err.Error()
	}
	return d, nil
}

func (v *dockerVolume) describeKeys(d *description) error {
	keyring, err := keys.Load(v.keyringPath())
	if err != nil {
		return err
	}
	d.Status["cipher"] = keyring.Cipher().String()
	if keyring.Cipher().ReusesKeystream() {
		d.Status["warning"] = "this cipher reuses its keystream on every overwrite"
	}
	key, err := v.keyName()
	if key != "" {
		d.Status["key"] = key
	}
	return err
}

func (v *dockerVolume) describeMount(d *description) error {
	m, err := v.findMount()
	if err != nil || m.state == unmounted {
		return err
	}
	if d.Status["state"] = string(m.state); m.state == served {
		d.Mountpoint = v.mountpoint
	}
	held, err := v.claims()
	d.Status["mounts"] = strconv.Itoa(len(held))
	return err
}

func (p *Plugin) list() ([]description, error) {
	entries, err := os.ReadDir(p.Root)
	if err != nil {
		return nil, err
	}
	table, err := mount.ReadTable()
	if err != nil {
		return nil, err
	}
	volumes := []description{}
	for _, entry := range entries {
		v, err := p.volume(entry.Name())
		if err != nil || errors.Is(v.checkExists(), errNoSuchVolume) {
			continue
		}
		d := description{Name: v.name}
		if m, err := v.mountIn(table); err == nil && m.state == served {
			d.Mountpoint = v.mountpoint
		}
		volumes = append(volumes, d)
	}
	return volumes, nil
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

package docker

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/tdefs/tdefs/internal/mount"
	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/internal/volume"
	"github.com/tdefs/tdefs/keys"
)

// preloadFile, in a store, makes its mounts offer the direct path.
const preloadFile = "docker-preload"

// A dockerVolume is a volume with the plugin's settings at hand.
type dockerVolume struct {
	*volume.Volume
	plugin *Plugin
}

func (v *dockerVolume) preloads() bool {
	_, err := os.Lstat(filepath.Join(v.Dir, preloadFile))
	return err == nil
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
	if err := v.CheckExists(); err != nil {
		return description{}, err
	}
	d := description{Name: v.Name, Status: map[string]string{"store": v.Store, "state": string(volume.Unmounted)}}
	if info, err := os.Lstat(filepath.Join(v.Store, store.IDName)); err == nil {
		d.CreatedAt = info.ModTime().UTC().Truncate(time.Second) // the file is written once
	}
	if v.preloads() {
		d.Status["preload"] = "true"
	}
	if err := errors.Join(v.describeKeys(&d), v.describeMount(&d)); err != nil {
		d.Status["problem"] = err.Error()
	}
	return d, nil
}

func (v *dockerVolume) describeKeys(d *description) error {
	keyring, err := keys.Load(v.KeyringPath())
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
	m, err := v.Find()
	if err != nil || m.State == volume.Unmounted {
		return err
	}
	if d.Status["state"] = string(m.State); m.State == volume.Mounted {
		d.Mountpoint = v.Point
	}
	held, err := v.claims()
	d.Status["mounts"] = strconv.Itoa(len(held))
	return err
}

func (p *Plugin) list() ([]description, error) {
	all, err := p.volumes.List()
	if err != nil {
		return nil, err
	}
	table, err := mount.ReadTable()
	if err != nil {
		return nil, err
	}
	volumes := []description{}
	for _, v := range all {
		d := description{Name: v.Name}
		if m, err := v.FindIn(table); err == nil && m.State == volume.Mounted {
			d.Mountpoint = v.Point
		}
		volumes = append(volumes, d)
	}
	return volumes, nil
}

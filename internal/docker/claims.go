package docker

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"
)

const (
	// maxMountID is the size limit of a mount id, in bytes. Engines send 64.
	maxMountID = 255
	// maxClaims limits how many times one volume can be mounted at once.
	maxClaims = 10000
	// startGrace is how long dockerd is given from a Mount to a running container.
	startGrace = 15 * time.Second
)

// A claim is a Mount that has had no Unmount yet. One id can have several:
// docker cp mounts again under the id of the running container.
type claim struct {
	ID     string    `json:"id"`
	Made   time.Time `json:"made"`
	Engine engine    `json:"engine,omitzero"`
}

// lapsed reports whether the claim's Unmount may have been lost: dockerd
// forgets it in a crash, and gives it up while the plugin is down. A container
// that still runs is then found through the kernel instead.
func (c claim) lapsed(pluginStarted time.Time) bool {
	if c.Engine == (engine{}) {
		return false
	}
	return c.Engine.gone() || c.Made.Before(pluginStarted) && time.Since(c.Made) > startGrace
}

// claims are the claims on one volume, oldest first.
type claims []claim

// release drops the newest claim of id, if it has any.
func (c claims) release(id string) claims {
	for i, held := range slices.Backward(c) {
		if held.ID == id {
			return slices.Delete(c, i, i+1)
		}
	}
	return c
}

// loadClaims returns the claims in a file that have not lapsed.
func loadClaims(path string, pluginStarted time.Time) (claims, error) {
	data, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var c claims
	if json.Unmarshal(data, &c) != nil {
		return nil, nil // absent, or torn by a power cut, which ended the mount too
	}
	return slices.DeleteFunc(c, func(held claim) bool { return held.lapsed(pluginStarted) }), nil
}

// save replaces the file in one step. It need not outlast a power cut.
func (c claims) save(path string) error {
	data, err := json.Marshal(c)
	if err != nil {
		return err
	}
	if err := os.WriteFile(path+".new", data, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

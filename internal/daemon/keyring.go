package daemon

import (
	"errors"
	"net/http"

	"github.com/tdefs/tdefs/internal/daemon/control"
	"github.com/tdefs/tdefs/internal/daemon/keyguard"
	"github.com/tdefs/tdefs/keys"
)

// guardKeyring starts the watch over the keyring, which finish ends.
func (d *daemon) guardKeyring(set *keys.Set) {
	memory, err := d.link.Memory("keyring")
	if err != nil {
		d.log.Warn("the copy of the keyring would not outlive this process", "error", err)
	}
	d.keyring = keyguard.Start(keyguard.Config{
		Store: d.store, Keyring: d.status.Keyring, Volume: set.Volume(), Generation: set.Current(),
		Memory: memory, ReadOnly: d.config.ReadOnly, Log: d.log,
	})
}

func (d *daemon) checkKeyring() error {
	if alarm := d.keyring.Refresh(); alarm != nil {
		return alarm
	}
	return nil
}

// handleKeyring sends the sealed keyring, for when no copy can be written beside it.
func (d *daemon) handleKeyring(w http.ResponseWriter, _ *http.Request) {
	if keyring := d.keyring.Newest(); keyring != nil {
		control.WriteJSON(w, keyring.Bytes())
		return
	}
	control.WriteError(w, errors.New("the daemon has no copy of the keyring"))
}

// Package attest lets a command that has no key have a backup's manifest
// authenticated by the volume's daemon. It holds both ends of that request, and
// the check. It reads keys only to derive one that serves no other purpose, and
// touches no file.
package attest

import (
	"bytes"
	"context"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"

	"github.com/tdefs/tdefs/internal/daemon/control"
	"github.com/tdefs/tdefs/keys"
)

// Path is where the daemon takes the request, by POST.
const Path = "/backup/seal"

const (
	keyLabel       = "tdefs v1 backup manifest key"
	maxRequestSize = 1 << 20
)

// Keys are a volume's unlocked generations.
type Keys interface {
	Volume() keys.ID
	// Key returns a copy, which the caller wipes.
	Key(generation keys.ID) ([]byte, bool)
}

// A Seal shows that a holder of a generation's key vouched for a digest.
type Seal struct {
	Generation keys.ID `json:"generation"`
	MAC        string  `json:"mac"` // in hex
}

type request struct {
	Digest [sha256.Size]byte `json:"digest"`
	// Generations are those that the backup's keyring holds, oldest first. The
	// daemon's current one will not do: it may be newer than that keyring.
	Generations []keys.ID `json:"generations"`
}

// Make seals a digest under the last of the generations that k holds.
func Make(k Keys, digest [sha256.Size]byte, generations ...keys.ID) (Seal, error) {
	volume := k.Volume()
	for _, generation := range slices.Backward(generations) {
		secret, ok := k.Key(generation)
		if !ok {
			continue
		}
		key, err := hkdf.Key(sha256.New, secret, nil, keyLabel+"\x00"+string(volume[:]), sha256.Size)
		clear(secret)
		if err != nil {
			return Seal{}, err
		}
		mac := hmac.New(sha256.New, key)
		clear(key)
		mac.Write(digest[:])
		return Seal{generation, hex.EncodeToString(mac.Sum(nil))}, nil
	}
	return Seal{}, errors.New("the daemon holds none of the keyring's generations")
}

// Check returns an error unless s was made for the digest with one of k's keys.
func (s Seal) Check(k Keys, digest [sha256.Size]byte) error {
	want, err := Make(k, digest, s.Generation)
	if err != nil {
		return fmt.Errorf("it is sealed under generation %s, which the keyring lacks", s.Generation)
	}
	if !hmac.Equal([]byte(s.MAC), []byte(want.MAC)) {
		return errors.New("its seal was not made for it with this volume's key")
	}
	return nil
}

// Handler answers Request with the keys that current returns at the time.
func Handler[K Keys](current func() K) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var q request
		if err := json.NewDecoder(io.LimitReader(r.Body, maxRequestSize)).Decode(&q); err != nil {
			control.WriteError(w, fmt.Errorf("malformed request: %w", err))
		} else if seal, err := Make(current(), q.Digest, q.Generations...); err != nil {
			control.WriteError(w, err)
		} else {
			control.WriteJSON(w, seal)
		}
	}
}

// Request has the daemon of a store, given its top directory, call Make.
func Request(ctx context.Context, store *os.File, digest [sha256.Size]byte, generations []keys.ID) (seal Seal, err error) {
	body, err := json.Marshal(request{digest, generations})
	if err != nil {
		return seal, err
	}
	answer, err := control.NewClient(store).Do(ctx, http.MethodPost, Path, bytes.NewReader(body))
	if err != nil {
		return seal, err
	}
	defer answer.Close() //nolint:errcheck // only read
	err = json.NewDecoder(answer).Decode(&seal)
	return seal, err
}

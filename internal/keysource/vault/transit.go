// Package vault wraps keys with the transit engine of Vault or OpenBao.
package vault

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/keys"
)

// Transit is a keys.Wrapper over one transit key.
type Transit struct {
	config      Config
	mount, name string
	endpoint    *url.URL
	client      *http.Client
	token       func() string // a function, which fmt cannot look into
	retries     int
	timeout     time.Duration
}

// New checks the settings, and calls nothing. The timeout bounds each call
// together with its retries.
func New(config Config, timeout time.Duration) (t *Transit, err error) {
	t = &Transit{config: config, timeout: timeout}
	if t.mount, t.name, err = splitKey(config.Key); err != nil {
		return nil, err
	}
	if t.endpoint, err = config.endpoint(); err != nil {
		return nil, err
	}
	if t.retries, err = retries(); err != nil {
		return nil, err
	}
	if t.client, err = config.httpClient(t.endpoint); err != nil {
		return nil, err
	}
	token, err := config.token()
	if err != nil {
		return nil, err
	}
	t.token = func() string { return token }
	return t, nil
}

// payload is the request and the answer of both encrypt and decrypt.
type payload struct {
	Plaintext      []byte `json:"plaintext,omitempty"`
	Ciphertext     string `json:"ciphertext,omitempty"`
	AssociatedData []byte `json:"associated_data,omitempty"`
}

// associatedData binds a wrapped key to its volume.
func associatedData(volume keys.ID) []byte { return []byte("tdefs volume " + volume.String()) }

// Wrap encrypts a key under the transit key's latest version.
func (t *Transit) Wrap(ctx context.Context, volume keys.ID, key []byte) ([]byte, error) {
	// With a token that may create keys, encrypt would make one for a mistyped
	// name. Decrypt never does, and unlike reading the key it needs no further
	// permission: it rejects this ciphertext, but looks for the key first.
	_, err := t.call(ctx, "decrypt", payload{Ciphertext: "probe"})
	if err != nil && !rejected(err, "invalid ciphertext") {
		return nil, t.explain(err)
	}
	answer, err := t.call(ctx, "encrypt", payload{Plaintext: key, AssociatedData: associatedData(volume)})
	if err != nil {
		return nil, t.explain(err)
	}
	if answer.Ciphertext == "" {
		return nil, t.explain(errors.New("its answer holds no ciphertext"))
	}
	return []byte(answer.Ciphertext), nil
}

// Unwrap decrypts a key that any version of the transit key wrapped.
func (t *Transit) Unwrap(ctx context.Context, volume keys.ID, wrapped []byte) ([]byte, error) {
	answer, err := t.call(ctx, "decrypt", payload{Ciphertext: string(wrapped), AssociatedData: associatedData(volume)})
	if rejected(err, "message authentication failed") || rejected(err, "invalid ciphertext") {
		return nil, fmt.Errorf("%w: the Vault key %s/%s did not wrap this volume's key", keys.ErrWrongSecret, t.mount, t.name)
	} else if err != nil {
		return nil, t.explain(err)
	}
	if len(answer.Plaintext) == 0 {
		return nil, t.explain(errors.New("its answer holds no plaintext"))
	}
	return answer.Plaintext, nil
}

// rejected reports whether Vault turned a request down for a given reason.
func rejected(err error, reason string) bool {
	refusal, ok := errors.AsType[*refusal](err)
	return ok && refusal.status == http.StatusBadRequest && strings.Contains(refusal.message, reason)
}

// explain names the server and the key, and adds a hint where one is known.
func (t *Transit) explain(cause error) error {
	err := fmt.Errorf("cannot use the Vault key %s/%s at %s: %w", t.mount, t.name, t.endpoint.Redacted(), cause)
	if hint := t.hint(cause); hint != "" {
		return failure.WithHint(err, "%s", hint)
	}
	return err
}

func (t *Transit) hint(err error) string {
	refusal, answered := errors.AsType[*refusal](err)
	switch {
	case untrusted(err):
		return "check the address, and name a private CA with --vault-cacert or VAULT_CACERT"
	case !answered:
		return "check the address and the network, or unlock with another slot"
	case rejected(err, "key not found"):
		return fmt.Sprintf("check the name; tdefs creates no key, but 'vault write -f %s/keys/%s' does", t.mount, t.name)
	case rejected(err, "too old"):
		return "lower the key's min_decryption_version, then wrap the slot anew with 'tdefs key change'"
	case refusal.status == http.StatusForbidden || refusal.status == http.StatusUnauthorized:
		return fmt.Sprintf("the token is missing or has expired, or its policy lacks \"update\" on %[1]s/decrypt/%[2]s or %[1]s/encrypt/%[2]s", t.mount, t.name)
	case refusal.status == http.StatusNotFound:
		return fmt.Sprintf("check the namespace, and that the transit engine is mounted at %s/", t.mount)
	case strings.Contains(refusal.message, "sealed"):
		return "unseal Vault, or unlock with another slot"
	case refusal.status/100 == 3:
		return "tdefs follows no redirect: give the address of the active node"
	}
	return ""
}

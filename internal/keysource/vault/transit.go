// Package vault wraps keys with the transit engine of Vault or OpenBao. It
// reads the credential and the certificates that it is told of, and calls the one
// address that it is given.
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
	// Waiting, if set, is told why a call has to wait for Vault.
	Waiting func(message string)

	config      Config
	mount, name string
	endpoint    *url.URL
	client      *http.Client
	identity    identity
	retries     int
	timeout     time.Duration
}

// New checks the settings, and calls nothing. The timeout bounds each wrap or
// unwrap, with its login and its wait for a Vault that is sealed or out of reach.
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
	if t.identity, err = config.identity(); err != nil {
		return nil, err
	}
	return t, nil
}

// associatedData binds a wrapped key to its volume.
func associatedData(volume keys.ID) []byte { return []byte("tdefs volume " + volume.String()) }

// Wrap encrypts a key under the transit key's latest version.
func (t *Transit) Wrap(ctx context.Context, volume keys.ID, key []byte) (wrapped []byte, err error) {
	err = t.withSession(ctx, volume, func(ctx context.Context, s *session) error {
		// With a token that may create keys, encrypt would make one for a mistyped
		// name. Decrypt never does, and unlike reading the key it needs no further
		// permission: it rejects this ciphertext, but looks for the key first.
		_, err := s.call(ctx, t.path("decrypt"), payload{Ciphertext: "probe"})
		if err != nil && !rejected(err, "invalid ciphertext") {
			return err
		}
		out, err := s.call(ctx, t.path("encrypt"), payload{Plaintext: key, AssociatedData: associatedData(volume)})
		if wrapped = []byte(out.Data.Ciphertext); err == nil && len(wrapped) == 0 {
			return errors.New("its answer holds no ciphertext")
		}
		return err
	})
	if err != nil {
		return nil, t.explain(err)
	}
	return wrapped, nil
}

// Unwrap decrypts a key that any version of the transit key wrapped.
func (t *Transit) Unwrap(ctx context.Context, volume keys.ID, wrapped []byte) (key []byte, err error) {
	err = t.withSession(ctx, volume, func(ctx context.Context, s *session) error {
		out, err := s.call(ctx, t.path("decrypt"), payload{Ciphertext: string(wrapped), AssociatedData: associatedData(volume)})
		if key = out.Data.Plaintext; err == nil && len(key) == 0 {
			return errors.New("its answer holds no plaintext")
		}
		return err
	})
	if rejected(err, "message authentication failed") || rejected(err, "invalid ciphertext") {
		return nil, fmt.Errorf("%w: the Vault key %s/%s did not wrap this volume's key", keys.ErrWrongSecret, t.mount, t.name)
	} else if err != nil {
		return nil, t.explain(err)
	}
	return key, nil
}

func (t *Transit) path(operation string) string { return t.mount + "/" + operation + "/" + t.name }

func (t *Transit) withSession(ctx context.Context, volume keys.ID, use func(context.Context, *session) error) error {
	ctx, cancel := context.WithTimeout(ctx, t.timeout)
	defer cancel()
	s := &session{Transit: t, volume: volume}
	if err := s.login(ctx); err != nil {
		return err
	}
	defer s.logout(ctx)
	return use(ctx, s)
}

// rejected reports whether Vault turned a request down for a given reason.
func rejected(err error, reason string) bool {
	refusal, ok := errors.AsType[*refusal](err)
	return ok && refusal.status == http.StatusBadRequest && strings.Contains(refusal.message, reason)
}

// explain names the server and the key, and adds a hint where one is known.
func (t *Transit) explain(cause error) error {
	if refused(cause) {
		cause = fmt.Errorf("%w: %w", ErrRefused, cause)
	}
	err := fmt.Errorf("cannot use the Vault key %s/%s at %s: %w", t.mount, t.name, t.endpoint.Redacted(), cause)
	if hint := t.hint(cause); hint != "" {
		return failure.WithHint(err, "%s", hint)
	}
	return err
}

func (t *Transit) hint(err error) string {
	refusal, answered := errors.AsType[*refusal](err)
	_, atLogin := errors.AsType[*loginError](err)
	switch {
	case untrusted(err):
		return "check the address, and name a private CA with --vault-cacert or VAULT_CACERT"
	case !answered:
		return "check the address and the network, wait longer with --key-timeout, or unlock with another slot"
	case atLogin && refused(err):
		return t.identity.loginHint()
	case rejected(err, "key not found"):
		return fmt.Sprintf("check the name; tdefs creates no key, but 'vault write -f %s/keys/%s' does", t.mount, t.name)
	case rejected(err, "too old"):
		return "lower the key's min_decryption_version, then wrap the slot anew with 'tdefs key change'"
	case refusal.status == http.StatusForbidden || refusal.status == http.StatusUnauthorized:
		return fmt.Sprintf("the token is missing or has expired, or its policy lacks \"update\" on %[1]s/decrypt/%[2]s or %[1]s/encrypt/%[2]s", t.mount, t.name)
	case refusal.status == http.StatusNotFound:
		return fmt.Sprintf("check the namespace, and that the transit engine is mounted at %s/", t.mount)
	case strings.Contains(refusal.message, "sealed"):
		return "unseal Vault, wait longer with --key-timeout, or unlock with another slot"
	case refusal.status/100 == 3:
		return "tdefs follows no redirect: give the address of the active node"
	}
	return ""
}

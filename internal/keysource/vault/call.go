package vault

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/tdefs/tdefs/keys"
)

const (
	maxAnswerSize = 1 << 20
	firstPause    = 250 * time.Millisecond
	longestPause  = 4 * time.Second
)

var errBadAnswer = errors.New("its answer is not Vault's JSON, or is larger than the limit of 1 MiB")

// payload is the body of any request, and the data of an answer.
type payload struct {
	Plaintext      []byte `json:"plaintext,omitempty"`
	Ciphertext     string `json:"ciphertext,omitempty"`
	AssociatedData []byte `json:"associated_data,omitempty"`

	RoleID   string `json:"role_id,omitempty"`
	SecretID string `json:"secret_id,omitempty"`
	Role     string `json:"role,omitempty"`
	JWT      string `json:"jwt,omitempty"`
}

type answer struct {
	Data payload `json:"data"`
	Auth struct {
		Token string `json:"client_token"`
	} `json:"auth"`
	Errors []string `json:"errors"`
}

// refusal is an answer other than success.
type refusal struct {
	status  int
	message string
}

func (r *refusal) Error() string { return fmt.Sprintf("%.300s (status %d)", r.message, r.status) }

// timeoutError is the last failure before the time ran out.
type timeoutError struct {
	last    error
	timeout time.Duration
}

func (e *timeoutError) Error() string   { return fmt.Sprintf("%v; gave up after %s", e.last, e.timeout) }
func (e *timeoutError) Unwrap() []error { return []error{e.last, context.DeadlineExceeded} }

func untrusted(err error) bool {
	_, ok := errors.AsType[*tls.CertificateVerificationError](err)
	return ok
}

// transient reports whether the same request could succeed later.
func transient(err error) bool {
	if r, ok := errors.AsType[*refusal](err); ok {
		// 412 comes from a replica that has not caught up.
		return r.status == http.StatusTooManyRequests || r.status == http.StatusPreconditionFailed ||
			r.status >= 500 && r.status != http.StatusNotImplemented
	}
	// A TLS alert, as for a client certificate that the server does not accept.
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" {
		return false
	}
	return !untrusted(err) && !errors.Is(err, errBadAnswer) && !errors.Is(err, http.ErrSchemeMismatch)
}

// session is the calls for one wrap or unwrap, under one token and one deadline.
type session struct {
	*Transit
	volume keys.ID
	token  string
}

// call posts to a path, again and again while Vault is sealed or out of reach.
func (s *session) call(ctx context.Context, path string, in payload) (answer, error) {
	body, err := json.Marshal(in)
	if err != nil {
		return answer{}, err
	}
	defer clear(body)
	var last error
	for attempt, pause := 0, firstPause; ctx.Err() == nil; attempt, pause = attempt+1, min(2*pause, longestPause) {
		out, err := s.post(ctx, path, body)
		if err == nil || attempt == s.retries || !transient(err) {
			return out, err
		}
		if ctx.Err() != nil {
			break
		}
		if last == nil && s.Waiting != nil {
			s.Waiting(fmt.Sprintf("waiting up to %s for Vault at %s: %v", s.timeout, s.endpoint.Redacted(), err))
		}
		last = err
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
	if errors.Is(ctx.Err(), context.Canceled) {
		return answer{}, ctx.Err()
	}
	return answer{}, &timeoutError{cmp.Or(last, fmt.Errorf("it does not answer: %w", ctx.Err())), s.timeout}
}

func (s *session) request(ctx context.Context, path string, body []byte) (*http.Request, error) {
	target := url.URL{Scheme: "http", Host: "localhost"}
	if s.endpoint.Scheme != "unix" {
		target = url.URL{Scheme: s.endpoint.Scheme, Host: s.endpoint.Host, Path: strings.TrimRight(s.endpoint.Path, "/")}
	}
	target.Path += "/v1/" + path
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, target.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("X-Vault-Request", "true")
	// For Vault's audit log, which hashes all that is in the body.
	request.Header.Set("User-Agent", "tdefs (volume "+s.volume.String()+")")
	request.Header.Set("X-Correlation-Id", "tdefs-volume-"+s.volume.String())
	if s.token != "" {
		request.Header.Set("X-Vault-Token", s.token)
	}
	if namespace := cmp.Or(s.config.Namespace, setting("NAMESPACE")); namespace != "" {
		request.Header.Set("X-Vault-Namespace", namespace)
	}
	return request, nil
}

func (s *session) post(ctx context.Context, path string, body []byte) (out answer, err error) {
	request, err := s.request(ctx, path, body)
	if err != nil {
		return out, err
	}
	response, err := s.client.Do(request)
	if err != nil {
		return out, fmt.Errorf("it is unreachable: %w", errors.Unwrap(err))
	}
	defer response.Body.Close() //nolint:errcheck // only read
	text, err := io.ReadAll(io.LimitReader(response.Body, maxAnswerSize))
	defer clear(text)
	if err != nil {
		return out, fmt.Errorf("its answer broke off: %w", err)
	}
	err = json.Unmarshal(text, &out)
	if response.StatusCode != http.StatusOK {
		message := strings.Join(strings.Fields(strings.Join(out.Errors, "; ")), " ")
		if location := response.Header.Get("Location"); location != "" {
			message = "it redirects to " + location
		}
		for _, secret := range []string{s.token, s.identity.credential()} {
			if secret != "" {
				message = strings.ReplaceAll(message, secret, "[token]")
			}
		}
		return answer{}, &refusal{response.StatusCode, cmp.Or(message, http.StatusText(response.StatusCode))}
	}
	if err != nil {
		return answer{}, errBadAnswer
	}
	return out, nil
}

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
	"net/http"
	"net/url"
	"strings"
	"time"
)

const (
	maxAnswerSize = 1 << 20
	firstPause    = 250 * time.Millisecond
	longestPause  = 4 * time.Second
)

// refusal is an answer other than success.
type refusal struct {
	status  int
	message string
}

func (r *refusal) Error() string { return fmt.Sprintf("%.300s (status %d)", r.message, r.status) }

func untrusted(err error) bool {
	_, ok := errors.AsType[*tls.CertificateVerificationError](err)
	return ok
}

// transient reports whether the same request could succeed a moment later.
func transient(err error) bool {
	if r, ok := errors.AsType[*refusal](err); ok {
		// 412 comes from a replica that has not caught up.
		return r.status == http.StatusTooManyRequests || r.status == http.StatusPreconditionFailed ||
			r.status >= 500 && r.status != http.StatusNotImplemented
	}
	return !untrusted(err)
}

// call posts to MOUNT/operation/NAME, with bounded retries.
func (t *Transit) call(ctx context.Context, operation string, in payload) (payload, error) {
	body, err := json.Marshal(in)
	if err != nil {
		return payload{}, err
	}
	defer clear(body)
	ctx, cancel := context.WithTimeout(ctx, t.timeout)
	defer cancel()
	for attempt := 0; ; attempt++ {
		out, err := t.post(ctx, operation, body)
		if err == nil || attempt == t.retries || !transient(err) {
			return out, err
		}
		select {
		case <-time.After(min(firstPause<<attempt, longestPause)):
		case <-ctx.Done():
			return out, err
		}
	}
}

func (t *Transit) post(ctx context.Context, operation string, body []byte) (payload, error) {
	token := t.token()
	target := url.URL{Scheme: "http", Host: "localhost"}
	if t.endpoint.Scheme != "unix" {
		target = url.URL{Scheme: t.endpoint.Scheme, Host: t.endpoint.Host, Path: strings.TrimRight(t.endpoint.Path, "/")}
	}
	target.Path += "/v1/" + t.mount + "/" + operation + "/" + t.name
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, target.String(), bytes.NewReader(body))
	if err != nil {
		return payload{}, err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("X-Vault-Request", "true")
	if token != "" {
		request.Header.Set("X-Vault-Token", token)
	}
	if namespace := cmp.Or(t.config.Namespace, setting("NAMESPACE")); namespace != "" {
		request.Header.Set("X-Vault-Namespace", namespace)
	}
	response, err := t.client.Do(request)
	if err != nil {
		return payload{}, fmt.Errorf("it is unreachable: %w", errors.Unwrap(err))
	}
	defer response.Body.Close() //nolint:errcheck // only read

	var answer struct {
		Data   payload  `json:"data"`
		Errors []string `json:"errors"`
	}
	err = json.NewDecoder(io.LimitReader(response.Body, maxAnswerSize)).Decode(&answer)
	if response.StatusCode != http.StatusOK {
		message := strings.Join(strings.Fields(strings.Join(answer.Errors, "; ")), " ")
		if location := response.Header.Get("Location"); location != "" {
			message = "it redirects to " + location
		}
		if token != "" {
			message = strings.ReplaceAll(message, token, "[token]")
		}
		return payload{}, &refusal{response.StatusCode, cmp.Or(message, http.StatusText(response.StatusCode))}
	}
	if err != nil {
		return payload{}, errors.New("its answer is not Vault's JSON, or is larger than the limit of 1 MiB")
	}
	return answer.Data, nil
}

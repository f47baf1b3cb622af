package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/failure"
)

// Client talks to the daemon of one store. It keeps no connection open.
type Client struct{ http http.Client }

// NewClient returns a client for the store whose top directory is given.
func NewClient(store *os.File) *Client {
	return &Client{http.Client{Transport: &http.Transport{
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx, store) },
		DisableKeepAlives: true,
	}}}
}

// Do sends a request and returns the body of the answer, which the caller
// closes. The error is ErrNoDaemon if nothing listens, and keeps its code and
// hint if the handler passed it to WriteError.
func (c *Client) Do(ctx context.Context, method, path string, body io.Reader) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://tdefs"+path, body)
	if err != nil {
		return nil, err
	}
	response, err := c.send(request)
	if errors.Is(err, ErrNoDaemon) {
		return nil, ErrNoDaemon
	} else if urlErr, ok := errors.AsType[*url.Error](err); ok {
		return nil, fmt.Errorf("the daemon does not answer: %w", urlErr.Err)
	} else if err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer response.Body.Close() //nolint:errcheck // only read
	var remote Failure
	if json.NewDecoder(response.Body).Decode(&remote) != nil || remote.Message == "" {
		return nil, fmt.Errorf("the daemon answered %s %s with %s", method, path, response.Status)
	}
	return nil, remote.Err()
}

// maxAttempts bounds the servers that one request may meet.
const maxAttempts = 5

// send asks again if the server was replaced before it answered, unless the
// request is a POST, which may not be safe to repeat.
func (c *Client) send(request *http.Request) (*http.Response, error) {
	for attempt := 1; ; attempt++ {
		response, err := c.http.Do(request)
		if !IsHangUp(err) || request.Method == http.MethodPost || attempt == maxAttempts {
			return response, err
		}
		if request.GetBody != nil {
			if request.Body, err = request.GetBody(); err != nil {
				return nil, err
			}
		}
	}
}

// IsHangUp reports whether err is that of a connection that the server closed or died with.
func IsHangUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, unix.ECONNRESET) || errors.Is(err, unix.EPIPE)
}

// Get fetches the JSON document at path.
func Get[Answer any](ctx context.Context, c *Client, path string) (Answer, error) {
	var answer Answer
	body, err := c.Do(ctx, http.MethodGet, path, nil)
	if err != nil {
		return answer, err
	}
	defer body.Close() //nolint:errcheck // only read
	if err := json.NewDecoder(body).Decode(&answer); err != nil {
		return answer, fmt.Errorf("cannot read the daemon's answer: %w", err)
	}
	return answer, nil
}

// Failure is an error on its way from one process to another. The zero value
// stands for success.
type Failure struct {
	Message string       `json:"error,omitempty"`
	Hint    string       `json:"hint,omitempty"`
	Code    failure.Code `json:"code,omitempty"`
}

// FailureOf packs err, which may be nil.
func FailureOf(err error) Failure {
	if err == nil {
		return Failure{}
	}
	return Failure{err.Error(), failure.HintOf(err), failure.CodeOf(err)}
}

// Err unpacks f.
func (f Failure) Err() error {
	if f.Message == "" {
		return nil
	}
	return failure.New(f.Code, "%s", f.Message).WithHint("%s", f.Hint)
}

// WriteJSON answers a request with a document.
func WriteJSON[Answer any](w http.ResponseWriter, answer Answer) {
	_ = json.NewEncoder(w).Encode(answer) // fails only if the client has gone
}

// WriteError answers a request with an error, which Client.Do returns.
func WriteError(w http.ResponseWriter, err error) {
	w.WriteHeader(http.StatusInternalServerError)
	WriteJSON(w, FailureOf(err))
}

package vault

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/keys"
)

// mock stands in where a real Vault cannot: its free edition has no namespaces,
// and it does not misbehave on request. The result counts the requests.
func mock(t *testing.T, handler http.HandlerFunc) (address string, calls *atomic.Int32) {
	ownHome(t)
	t.Setenv("VAULT_TOKEN", "secret-token")
	calls = new(atomic.Int32)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		calls.Add(1)
		handler(w, r)
	}))
	t.Cleanup(server.Close)
	return server.URL, calls
}

func unwrap(t *testing.T, config Config, timeout time.Duration) error {
	transit, err := New(config, timeout)
	if err == nil {
		_, err = transit.Unwrap(t.Context(), keys.ID{}, []byte("vault:v1:AAAA"))
	}
	return err
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) || strings.Contains(err.Error(), "secret-token") {
		t.Errorf("got error %v, want one with %q and without the token", err, text)
	}
}

func TestRequest(t *testing.T) {
	got := make(chan string, 1)
	address, _ := mock(t, func(w http.ResponseWriter, r *http.Request) {
		var body payload
		err := json.NewDecoder(r.Body).Decode(&body)
		got <- fmt.Sprintf("%s %s %s %s %v", r.RequestURI, r.Header.Get("X-Vault-Namespace"), r.Header.Get("X-Vault-Token"), body.AssociatedData, err)
		fmt.Fprint(w, `{"data": {"plaintext": "AAAA"}}`)
	})
	t.Setenv("VAULT_NAMESPACE", "team/a")
	for flag, namespace := range map[string]string{"": "team/a", "team/b": "team/b"} {
		testenv.Must(t, unwrap(t, Config{Key: "a b/c?d#%2e", Address: address + "/prefix/", Namespace: flag}, testenv.Timeout))
		want := "/prefix/v1/a%20b/decrypt/c%3Fd%23%252e " + namespace + " secret-token tdefs volume " + keys.ID{}.String() + " <nil>"
		if request := <-got; request != want {
			t.Errorf("got  %s\nwant %s", request, want)
		}
	}
}

func TestRetries(t *testing.T) {
	for _, c := range []struct {
		status, failures, calls int32
		retries                 string
	}{
		{503, 3, 4, ""}, {429, 1, 2, ""}, {500, 99, 1, "0"}, {412, 99, 2, "1"}, {403, 99, 1, ""}, {400, 99, 1, ""},
	} {
		var served atomic.Int32
		address, calls := mock(t, func(w http.ResponseWriter, _ *http.Request) {
			if served.Add(1) <= c.failures {
				w.WriteHeader(int(c.status))
			}
			fmt.Fprint(w, `{"data": {"plaintext": "AAAA"}, "errors": ["not for\n\tsecret-token"]}`)
		})
		t.Setenv("VAULT_MAX_RETRIES", c.retries)
		if err := unwrap(t, Config{Key: "pg", Address: address}, testenv.Timeout); c.failures < c.calls {
			testenv.Must(t, err)
		} else {
			wantError(t, err, fmt.Sprintf("not for [token] (status %d)", c.status))
		}
		if calls.Load() != c.calls {
			t.Errorf("%+v: %d calls", c, calls.Load())
		}
	}
}

func TestRedirectIsNotFollowed(t *testing.T) {
	elsewhere, calls := mock(t, func(http.ResponseWriter, *http.Request) {})
	address, _ := mock(t, http.RedirectHandler(elsewhere, http.StatusTemporaryRedirect).ServeHTTP)
	wantError(t, unwrap(t, Config{Key: "pg", Address: address}, testenv.Timeout), "redirects to "+elsewhere)
	if calls.Load() != 0 {
		t.Error("the token went to the other server")
	}
}

func TestSilentServerTimesOut(t *testing.T) {
	address, _ := mock(t, func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body) // until then, the server does not see a hang-up
		<-r.Context().Done()
	})
	wantError(t, unwrap(t, Config{Key: "pg", Address: address}, 50*time.Millisecond), "deadline exceeded")
	t.Setenv("VAULT_CLIENT_TIMEOUT", "50ms")
	t.Setenv("VAULT_MAX_RETRIES", "0")
	wantError(t, unwrap(t, Config{Key: "pg", Address: address}, time.Hour), "unreachable")
}

func TestBadAnswers(t *testing.T) {
	for answer, text := range map[string]string{
		"<html>": "not Vault's JSON",
		"{}":     "no plaintext",
		`{"data": {"plaintext": "` + strings.Repeat("A", 2<<20) + `"}}`: "limit of 1 MiB",
	} {
		address, _ := mock(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, answer) })
		t.Setenv("VAULT_MAX_RETRIES", "0")
		wantError(t, unwrap(t, Config{Key: "pg", Address: address}, testenv.Timeout), text)
	}
}

// New calls no server, so none of these can reach one.
func TestBadSettings(t *testing.T) {
	address, _ := mock(t, func(http.ResponseWriter, *http.Request) {})
	for _, c := range []struct {
		config Config
		text   string
	}{
		{Config{Key: "pg"}, "no Vault address"},
		{Config{Key: "pg", Address: strings.TrimPrefix(address, "http://")}, "is not https://"},
		{Config{Key: "../sys/pg", Address: address}, "not NAME or MOUNT/NAME"},
		{Config{Key: "transit/", Address: address}, "not NAME or MOUNT/NAME"},
		{Config{Key: "pg", Address: address, TokenFile: file(t, "\n")}, "empty"},
		{Config{Key: "pg", Address: address, TokenFile: file(t, "secret-token\nx:")}, "not one word"},
		{Config{Key: "pg", Address: address, TokenFile: "/dev/zero"}, "limit of 64 KiB"},
		{Config{Key: "pg", Address: address, CACert: file(t, "text")}, "no PEM certificate"},
	} {
		_, err := New(c.config, time.Second)
		wantError(t, err, c.text)
	}
	for _, name := range []string{"VAULT_MAX_RETRIES", "VAULT_CLIENT_TIMEOUT", "VAULT_SKIP_VERIFY", "VAULT_CLIENT_CERT"} {
		t.Setenv(name, "nonsense")
		_, err := New(Config{Key: "pg", Address: address}, time.Second)
		wantError(t, err, name)
		t.Setenv(name, "")
	}
}

func TestLateServerOnlyDelays(t *testing.T) {
	ownHome(t)
	socket := filepath.Join(testenv.TempDir(t), "socket")
	transit, err := New(Config{Key: "pg", Address: "unix://" + socket}, testenv.Timeout)
	testenv.Must(t, err)
	server := &httptest.Server{Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"data": {"plaintext": "AAAA"}}`)
	})}}
	transit.Waiting = func(string) {
		server.Listener, err = net.Listen("unix", socket)
		testenv.Must(t, err)
		server.Start()
		t.Cleanup(server.Close)
	}
	_, err = transit.Unwrap(t.Context(), keys.ID{}, []byte("vault:v1:AAAA"))
	testenv.Must(t, err)
}

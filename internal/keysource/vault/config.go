package vault

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/textfile"
)

const (
	defaultMount = "transit"
	maxTokenSize = 64 << 10
	maxCASize    = 4 << 20
	// An attempt that hangs is cut short, so that a later one can find Vault up.
	connectTimeout = 10 * time.Second
	attemptTimeout = time.Minute
)

// Config names a transit key and the way to it. An empty field takes the value
// of the usual VAULT_ variable. None of it ever comes from a keyring.
type Config struct {
	Key       string // [MOUNT/]NAME
	Address   string
	TokenFile string
	CACert    string
	Namespace string

	// In place of a token, tdefs logs in with AppRole if RoleID is set, and with
	// a Kubernetes service account if KubernetesRole is.
	RoleID, SecretIDFile    string
	KubernetesRole, JWTFile string
	AuthMount               string
	// Credential, if set, gives the token, the secret ID or the service-account
	// token in place of a file.
	Credential func() (string, error)
}

// setting reads a variable under Vault's name or else OpenBao's.
func setting(name string) string { return cmp.Or(os.Getenv("VAULT_"+name), os.Getenv("BAO_"+name)) }

func validPath(path string) bool {
	return !slices.ContainsFunc(strings.Split(path, "/"), func(p string) bool { return p == "" || p == "." || p == ".." })
}

func splitKey(key string) (mount, name string, err error) {
	if !validPath(key) {
		return "", "", failure.New(failure.Usage, "the Vault key %q is not NAME or MOUNT/NAME", key)
	}
	parts := strings.Split(key, "/")
	last := len(parts) - 1
	return cmp.Or(strings.Join(parts[:last], "/"), defaultMount), parts[last], nil
}

// endpoint has no default, so that a token is never sent to a guessed address.
func (c Config) endpoint() (*url.URL, error) {
	address := strings.TrimSpace(cmp.Or(c.Address, setting("AGENT_ADDR"), setting("ADDR")))
	if address == "" {
		return nil, failure.New(failure.Usage, "no Vault address was given").WithHint("set VAULT_ADDR, or use --vault-addr")
	}
	u, err := url.Parse(address)
	if err == nil && (u.Scheme == "unix" && u.Path != "" || (u.Scheme == "http" || u.Scheme == "https") && u.Host != "") {
		return u, nil
	}
	return nil, failure.New(failure.Usage, "the Vault address is not https://HOST[:PORT], http://HOST[:PORT] or unix:///PATH")
}

func readFile(path string, limit int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close() //nolint:errcheck // only read
	data, err := io.ReadAll(io.LimitReader(f, limit+1))
	if err != nil {
		return nil, err
	}
	defer clear(data)
	if int64(len(data)) > limit {
		return nil, fmt.Errorf("%s is larger than the limit of %d KiB", path, limit>>10)
	}
	return textfile.Decode(data)
}

// retries returns -1 if only the timeout limits them.
func retries() (int, error) {
	text := setting("MAX_RETRIES")
	if text == "" {
		return -1, nil
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < 0 {
		return 0, fmt.Errorf("VAULT_MAX_RETRIES is %q, not a count", text)
	}
	return n, nil
}

func (c Config) httpClient(endpoint *url.URL) (*http.Client, error) {
	config, err := c.tlsConfig()
	if err != nil {
		return nil, err
	}
	// Without keep-alives, a daemon that has its keys holds no connection.
	transport := &http.Transport{TLSClientConfig: config, Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}
	transport.DialContext = (&net.Dialer{Timeout: connectTimeout}).DialContext
	if endpoint.Scheme == "unix" {
		transport.Proxy = nil
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", endpoint.Path)
		}
	}
	client := &http.Client{
		Transport: transport,
		Timeout:   attemptTimeout,
		// A redirect would take the token, and the key, to a host that the user never named.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	if text := setting("CLIENT_TIMEOUT"); text != "" {
		if _, err := strconv.Atoi(text); err == nil {
			text += "s"
		}
		if client.Timeout, err = time.ParseDuration(text); err != nil {
			return nil, fmt.Errorf("VAULT_CLIENT_TIMEOUT: %w", err)
		}
	}
	return client, nil
}

func (c Config) tlsConfig() (config *tls.Config, err error) {
	config = &tls.Config{ServerName: setting("TLS_SERVER_NAME")}
	if text := setting("SKIP_VERIFY"); text != "" {
		if config.InsecureSkipVerify, err = strconv.ParseBool(text); err != nil {
			return nil, fmt.Errorf("VAULT_SKIP_VERIFY is %q, not true or false", text)
		}
	}
	if cert, key := setting("CLIENT_CERT"), setting("CLIENT_KEY"); cert != "" || key != "" {
		pair, err := tls.LoadX509KeyPair(cert, key)
		if err != nil {
			return nil, fmt.Errorf("VAULT_CLIENT_CERT and VAULT_CLIENT_KEY: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	if config.RootCAs, err = c.authorities(); err != nil {
		return nil, fmt.Errorf("cannot read Vault's CA: %w", err)
	}
	return config, nil
}

// authorities returns nil for the system's.
func (c Config) authorities() (*x509.CertPool, error) {
	origin := cmp.Or(c.CACert, setting("CACERT"))
	files := []string{origin}
	if origin == "" {
		if origin = setting("CAPATH"); origin == "" {
			return nil, nil
		}
		entries, err := os.ReadDir(origin)
		if err != nil {
			return nil, err
		}
		files = nil
		for _, entry := range entries {
			path := filepath.Join(origin, entry.Name())
			if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
				files = append(files, path)
			}
		}
	}
	pool, found := x509.NewCertPool(), false
	for _, file := range files {
		pem, err := readFile(file, maxCASize)
		if err != nil {
			return nil, err
		}
		found = pool.AppendCertsFromPEM(pem) || found
	}
	if !found {
		return nil, fmt.Errorf("%s holds no PEM certificate", origin)
	}
	return pool, nil
}

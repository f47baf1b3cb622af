package vault

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/tdefs/tdefs/internal/failure"
)

const (
	// podTokenFile is where Kubernetes puts a pod's service-account token.
	podTokenFile = "/var/run/secrets/kubernetes.io/serviceaccount/token"
	// logoutTimeout is short, because a token that stays expires by itself.
	logoutTimeout = 2 * time.Second
)

// ErrRefused means that Vault answered and did not accept the credential, so
// that trying again is of no use.
var ErrRefused = errors.New("the credential was refused")

// SecretVariables are the environment variables that may hold a credential.
func SecretVariables() []string {
	return []string{"VAULT_TOKEN", "BAO_TOKEN", "VAULT_SECRET_ID", "BAO_SECRET_ID"}
}

// The ways to log in, named as the paths that Vault mounts them at by default.
const (
	byAppRole    = "approle"
	byKubernetes = "kubernetes"
)

// identity is how tdefs proves itself to Vault.
type identity struct {
	method      string // empty for a token, which needs no login
	mount, role string
	// credential returns the token, the secret ID or the service-account token.
	// It is a function, which fmt cannot look into.
	credential func() string
}

// identity prefers the Config to the environment, and there a token to a login.
func (c Config) identity() (id identity, err error) {
	roleID, kubernetesRole := c.RoleID, c.KubernetesRole
	if roleID+kubernetesRole+c.TokenFile+setting("TOKEN") == "" {
		if token, _ := homeToken(); token == "" { // if it is needed, credential reports the error
			roleID, kubernetesRole = setting("ROLE_ID"), setting("KUBERNETES_ROLE")
		}
	}
	switch {
	case roleID != "" && kubernetesRole != "", roleID+kubernetesRole != "" && c.TokenFile != "":
		return id, failure.New(failure.Usage, "more than one way to log in to Vault was given").
			WithHint("give a token, an AppRole's role ID or a Kubernetes role")
	case c.SecretIDFile != "" && roleID == "":
		return id, failure.New(failure.Usage, "a Vault secret ID was given without a role ID").WithHint("add --vault-role-id")
	case c.JWTFile != "" && kubernetesRole == "":
		return id, failure.New(failure.Usage, "a service-account token was given without a Vault role").WithHint("add --vault-kubernetes-role")
	case roleID != "":
		id.method, id.role = byAppRole, strings.TrimSpace(roleID)
	case kubernetesRole != "":
		id.method, id.role = byKubernetes, strings.TrimSpace(kubernetesRole)
	}
	if id.method != "" {
		id.mount = strings.TrimPrefix(strings.Trim(cmp.Or(c.AuthMount, setting("AUTH_MOUNT"), id.method), "/"), "auth/")
		if !validPath(id.mount) {
			return id, failure.New(failure.Usage, "the Vault auth mount %q is not a path such as %s", id.mount, id.method)
		}
	}
	credential, err := c.credential(id.method)
	id.credential = func() string { return credential }
	return id, err
}

// credential returns "" if there is none: a proxy may add a token, and an
// AppRole may be bound to addresses alone.
func (c Config) credential(method string) (string, error) {
	switch {
	case c.Credential != nil:
		text, err := c.Credential()
		if err != nil {
			return "", err
		}
		return oneWord("credential", "the request", text)
	case method == byKubernetes:
		return readWord("service-account token", cmp.Or(c.JWTFile, setting("JWT_FILE"), podTokenFile))
	case method == byAppRole && c.SecretIDFile != "":
		return readWord("secret ID", c.SecretIDFile)
	case method == byAppRole && setting("SECRET_ID") != "":
		return oneWord("secret ID", "VAULT_SECRET_ID", setting("SECRET_ID"))
	case method == byAppRole:
		return "", nil
	case c.TokenFile != "":
		return readWord("token", c.TokenFile)
	case setting("TOKEN") != "":
		return oneWord("token", "VAULT_TOKEN", setting("TOKEN"))
	}
	return homeToken()
}

// homeToken returns what "vault login" left, or "".
func homeToken() (string, error) {
	home, err := os.UserHomeDir()
	if err != nil {
		return "", nil
	}
	token, err := readWord("token", filepath.Join(home, ".vault-token"))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return token, err
}

func readWord(kind, path string) (string, error) {
	data, err := readFile(path, maxTokenSize)
	if err != nil {
		return "", fmt.Errorf("cannot read the Vault %s: %w", kind, err)
	}
	defer clear(data)
	return oneWord(kind, path, string(data))
}

func oneWord(kind, origin, text string) (string, error) {
	word := strings.TrimSpace(text)
	if word == "" || strings.ContainsFunc(word, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", fmt.Errorf("the Vault %s in %s is empty, or not one word", kind, origin)
	}
	return word, nil
}

// loginError is a failure of the login, and not of the call that needed it.
type loginError struct {
	mount string
	cause error
}

func (e *loginError) Error() string {
	return fmt.Sprintf("cannot log in at auth/%s: %v", e.mount, e.cause)
}

func (e *loginError) Unwrap() error { return e.cause }

// login gives the session its token.
func (s *session) login(ctx context.Context) error {
	var in payload
	switch id := s.identity; id.method {
	case byAppRole:
		in.RoleID, in.SecretID = id.role, id.credential()
	case byKubernetes:
		in.Role, in.JWT = id.role, id.credential()
	default:
		s.token = id.credential()
		return nil
	}
	out, err := s.call(ctx, "auth/"+s.identity.mount+"/login", in)
	if s.token = out.Auth.Token; err == nil && s.token == "" {
		err = errors.New("its answer holds no token")
	}
	if err != nil {
		return &loginError{s.identity.mount, err}
	}
	return nil
}

// logout revokes a token that login made, so that none outlives its one use.
func (s *session) logout(ctx context.Context) {
	if s.identity.method == "" {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), logoutTimeout)
	defer cancel()
	_, _ = s.post(ctx, "auth/token/revoke-self", []byte("{}")) // its policy may not allow this
}

// refused reports whether Vault turned the credential down. The login methods
// call a wrong one a bad request.
func refused(err error) bool {
	r, answered := errors.AsType[*refusal](err)
	_, atLogin := errors.AsType[*loginError](err)
	return answered && (r.status == http.StatusForbidden || r.status == http.StatusUnauthorized ||
		atLogin && r.status == http.StatusBadRequest)
}

func (id identity) loginHint() string {
	if id.method == byKubernetes {
		return fmt.Sprintf("check that the role at auth/%s names this service account, its namespace and its token's audience", id.mount)
	}
	return fmt.Sprintf("check the role ID, that the secret ID has neither expired nor been used up, and that AppRole is enabled at auth/%s", id.mount)
}

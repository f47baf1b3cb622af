package cli

import (
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/tdefs/tdefs/internal/keysource"
)

// newPrefix turns an UNLOCK flag into a NEW flag.
const newPrefix = "new-"

// sourceOption is a flag that says where a secret is, or how to reach it.
type sourceOption struct {
	name, usage string
	needs       string // the flag that it goes with, if it names no place itself
	field       func(*keysource.Source) *string
}

var sourceOptions = []sourceOption{
	{"passphrase-file", "read the passphrase from `FILE`", "",
		func(s *keysource.Source) *string { return &s.PassphraseFile }},
	{"key-file", "read the key from `FILE`: 32 raw bytes or 64 hex digits", "",
		func(s *keysource.Source) *string { return &s.KeyFile }},
	{"key-command", "run `COMMAND`, which prints the key as 64 hex digits", "",
		func(s *keysource.Source) *string { return &s.KeyCommand }},
	{"wrap-command", "for a new slot, encrypt its key by piping it through `COMMAND`", "unwrap-command",
		func(s *keysource.Source) *string { return &s.WrapCommand }},
	{"unwrap-command", "decrypt the slot's key by piping it through `COMMAND`", "",
		func(s *keysource.Source) *string { return &s.UnwrapCommand }},
	{"vault-key", "use the transit key `[MOUNT/]NAME` of Vault or OpenBao", "",
		func(s *keysource.Source) *string { return &s.Vault.Key }},
	{"vault-addr", "reach Vault at `URL`, in place of VAULT_ADDR", "vault-key",
		func(s *keysource.Source) *string { return &s.Vault.Address }},
	{"vault-token-file", "read the Vault token from `FILE`, in place of VAULT_TOKEN", "vault-key",
		func(s *keysource.Source) *string { return &s.Vault.TokenFile }},
	{"vault-role-id", "log in to Vault with the AppRole whose role ID is `ID`, in place of VAULT_ROLE_ID", "vault-key",
		func(s *keysource.Source) *string { return &s.Vault.RoleID }},
	{"vault-secret-id-file", "read the AppRole's secret ID from `FILE`, in place of VAULT_SECRET_ID", "vault-key",
		func(s *keysource.Source) *string { return &s.Vault.SecretIDFile }},
	{"vault-kubernetes-role", "log in to Vault with the pod's service account, as `ROLE`, in place of VAULT_KUBERNETES_ROLE", "vault-key",
		func(s *keysource.Source) *string { return &s.Vault.KubernetesRole }},
	{"vault-jwt-file", "read the service account's token from `FILE`, in place of VAULT_JWT_FILE or the pod's own", "vault-key",
		func(s *keysource.Source) *string { return &s.Vault.JWTFile }},
	{"vault-auth-mount", "log in at auth/`PATH`, in place of VAULT_AUTH_MOUNT, approle or kubernetes", "vault-key",
		func(s *keysource.Source) *string { return &s.Vault.AuthMount }},
	{"vault-cacert", "trust the CA in `FILE` for Vault, in place of VAULT_CACERT", "vault-key",
		func(s *keysource.Source) *string { return &s.Vault.CACert }},
	{"vault-namespace", "use the Vault namespace `NAME`, in place of VAULT_NAMESPACE", "vault-key",
		func(s *keysource.Source) *string { return &s.Vault.Namespace }},
}

// A NEW that names its own way to log in to Vault takes none of UNLOCK's.
var (
	loginMethods = []string{"vault-token-file", "vault-role-id", "vault-kubernetes-role"}
	loginOptions = append([]string{"vault-secret-id-file", "vault-jwt-file", "vault-auth-mount"}, loginMethods...)
)

// unlockFlags returns the UNLOCK flags, which init uses for its first slot too.
func unlockFlags() []cli.Flag {
	const category = "UNLOCK (with none of these, tdefs asks for a passphrase)"
	keyring := keyringFlag()
	keyring.Category = category
	return append(sourceFlags("", category), keyring, &cli.DurationFlag{
		Name:     "key-timeout",
		Usage:    "wait for a key command, or for a Vault that is sealed or out of reach, for `DURATION`",
		Value:    keysource.DefaultTimeout,
		Category: category,
	})
}

// newSecretFlags returns the NEW flags.
func newSecretFlags() []cli.Flag {
	return sourceFlags(newPrefix, "NEW (with none of these, tdefs asks for a new passphrase)")
}

func keyringFlag() *cli.StringFlag {
	return &cli.StringFlag{Name: "keyring", Usage: "the keyring is `FILE`, outside the store", TakesFile: true}
}

func sourceFlags(prefix, category string) []cli.Flag {
	var flags []cli.Flag
	for _, option := range sourceOptions {
		flags = append(flags, &cli.StringFlag{
			Name:      prefix + option.name,
			Usage:     option.usage,
			Category:  category,
			TakesFile: strings.Contains(option.usage, "`FILE`"),
		})
	}
	return flags
}

package csi

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/grpc/codes"

	"github.com/tdefs/tdefs/blockcipher"
	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/keysource"
	"github.com/tdefs/tdefs/internal/volume"
)

const (
	classFile = "class.json"
	// maxParameter is the size limit of a parameter's name and of its value, in bytes.
	maxParameter = 128
	// maxSecret is the size limit of an entry of a Secret, in bytes.
	maxSecret = 64 << 10
)

// A class is the parameters of a StorageClass. They are kept beside the volume,
// so that a PersistentVolume needs no attributes.
type class struct {
	Cipher blockcipher.Algorithm `json:"cipher"`
	// FromSecret is set if the volume's secret is in a Kubernetes Secret.
	FromSecret bool `json:"fromSecret,omitempty"`
	// VaultKey takes the place of the driver's own transit key.
	VaultKey string `json:"vaultKey,omitempty"`
	Preload  bool   `json:"preload,omitempty"`
}

func parseClass(parameters map[string]string) (class, error) {
	c := class{Cipher: blockcipher.AES256XTS}
	for _, name := range slices.Sorted(maps.Keys(parameters)) {
		if strings.HasPrefix(name, "csi.storage.k8s.io/") {
			continue // the provisioner's own
		}
		if len(name) > maxParameter || len(parameters[name]) > maxParameter {
			return c, invalid("a parameter's name or value is longer than the limit of %d bytes", maxParameter)
		}
		if err := c.set(name, strings.TrimSpace(parameters[name])); err != nil {
			return c, invalid("parameter %q: %w", name, err)
		}
	}
	if c.FromSecret && c.VaultKey != "" {
		return c, invalid("vaultKey and a Kubernetes Secret exclude each other")
	}
	return c, nil
}

func (c *class) set(name, value string) (err error) {
	switch strings.ToLower(name) {
	case "cipher":
		if c.Cipher, err = blockcipher.Parse(value); err == nil && c.Cipher.ReusesKeystream() {
			err = fmt.Errorf("%s reuses its keystream on every overwrite; use an XTS cipher", c.Cipher)
		}
	case "fromsecret":
		c.FromSecret, err = parseBool(value)
	case "preload":
		c.Preload, err = parseBool(value)
	case "vaultkey":
		c.VaultKey = value
	default:
		err = errors.New("unknown parameter; the valid ones are cipher, fromSecret, preload and vaultKey")
	}
	return err
}

// parseBool does not repeat the value, which may be a secret given by mistake.
func parseBool(value string) (bool, error) {
	on, err := strconv.ParseBool(value)
	if err != nil {
		return false, errors.New(`it must be "true" or "false"`)
	}
	return on, nil
}

func (c class) notes() (volume.Notes, error) {
	line, err := json.Marshal(c)
	return volume.Notes{classFile: string(line)}, err
}

func loadClass(v *volume.Volume) (c class, err error) {
	text, err := v.Note(classFile)
	if err == nil {
		err = json.Unmarshal(text, &c)
	}
	if err != nil {
		return c, fmt.Errorf("cannot read the %s of volume %s: %w", classFile, v.Name, err)
	}
	return c, nil
}

// key returns where a volume's secret is, given the Secret that came with the request, if any.
func (d *driver) key(c class, secret map[string]string) volume.Key {
	return func() (keysource.Source, error) {
		source := d.Secret
		switch {
		case len(secret) > 0:
			return parseSecret(secret)
		case c.FromSecret:
			return source, failure.WithHint(refuse(codes.FailedPrecondition, "no key: its Secret is empty, or none is named"),
				"the StorageClass needs csi.storage.k8s.io/node-publish-secret-name and -namespace")
		case c.VaultKey != "" && source.Vault.Key == "":
			return source, failure.WithHint(refuse(codes.FailedPrecondition, "no key: the class has vaultKey, but the driver has no Vault"),
				"set the chart's values under vault")
		case c.VaultKey != "":
			source.Vault.Key = c.VaultKey
		case !source.Named():
			return source, failure.WithHint(refuse(codes.FailedPrecondition, "no key: the driver has no default secret"),
				`give the StorageClass fromSecret: "true", or the driver a default`)
		}
		return source, nil
	}
}

// parseSecret reads the entries of a Kubernetes Secret, and repeats none of them.
func parseSecret(secret map[string]string) (source keysource.Source, err error) {
	key, hasKey := secret["key"]
	passphrase, hasPassphrase := secret["passphrase"]
	switch {
	case hasKey == hasPassphrase:
		err = errors.New("it must have one of the entries key and passphrase")
	case len(key)+len(passphrase) > maxSecret:
		err = errors.New("its entry is larger than the limit of 64 KiB")
	case hasPassphrase:
		source.Given, err = keysource.ParsePassphraseFile([]byte(passphrase))
	case keysource.TypedKey([]byte(key)):
		err = errors.New("its key is 32 characters of text, which is too weak for a raw key")
	default:
		source.Given, err = keysource.ParseKeyFile([]byte(key))
	}
	if err != nil {
		return source, failure.WithHint(invalid("cannot use the Secret: %w", err),
			"give it the entry key, made by 'openssl rand -hex 32', or the entry passphrase")
	}
	return source, nil
}

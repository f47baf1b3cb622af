package docker

import (
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/tdefs/tdefs/blockcipher"
	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/internal/volume"
)

const (
	// maxOption is the size limit of an option's name and of its value, in bytes.
	maxOption    = 128
	validOptions = "allow-keystream-reuse, cipher, key, owner, preload"
)

// checkKeyName never repeats the name, which may be a secret given by mistake.
func checkKeyName(name string) error {
	if _, err := hex.DecodeString(name); err == nil && len(name) >= 32 {
		return errors.New("it looks like a key, but it must be the name of one: engines store options in the clear")
	}
	if len(name) > maxOption || !volume.NamePattern.MatchString(name) {
		return errors.New("it must be the name of a key in the plugin's key directory, not a path, a command or a secret")
	}
	return nil
}

// options are what Create may be told. The zero value of each means that it was not given.
type options struct {
	cipher              blockcipher.Algorithm
	allowKeystreamReuse bool
	preload             bool
	owner               *store.Owner
	key                 string
}

func parseOptions(given map[string]string) (options, error) {
	var o options
	seen := map[string]bool{}
	for _, spelling := range slices.Sorted(maps.Keys(given)) {
		if len(spelling) > maxOption || len(given[spelling]) > maxOption {
			return o, fmt.Errorf("an option's name or value is longer than the limit of %d bytes", maxOption)
		}
		name := strings.ToLower(strings.TrimSpace(spelling))
		if seen[name] {
			return o, fmt.Errorf("option %s is given twice", name)
		}
		seen[name] = true
		if err := o.set(name, strings.TrimSpace(given[spelling])); err != nil {
			return o, fmt.Errorf("option %q: %w", name, err)
		}
	}
	if o.cipher != 0 && o.cipher.ReusesKeystream() && !o.allowKeystreamReuse {
		return o, failure.WithHint(
			fmt.Errorf("%s reuses its keystream on every overwrite, so two snapshots can reveal the data", o.cipher),
			"use an XTS cipher, or accept this with the option allow-keystream-reuse=true")
	}
	return o, nil
}

func (o *options) set(name, value string) (err error) {
	switch name {
	case "cipher":
		o.cipher, err = blockcipher.Parse(value)
	case "allow-keystream-reuse":
		o.allowKeystreamReuse, err = parseSwitch(value)
	case "preload":
		o.preload, err = parseSwitch(value)
	case "owner":
		o.owner, err = store.ParseOwner(value)
	case "key":
		o.key, err = value, checkKeyName(value)
	default:
		err = errors.New("unknown option; the valid ones are " + validOptions)
	}
	return err
}

func parseSwitch(value string) (bool, error) {
	// docker volume create -o NAME sends an empty value.
	on, err := strconv.ParseBool(cmp.Or(value, "true"))
	if err != nil {
		return false, errors.New("it must be true or false")
	}
	return on, nil
}

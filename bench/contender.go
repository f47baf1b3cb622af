package main

import "github.com/tdefs/tdefs/blockcipher"

// The names that others are compared with.
const (
	plain     = "plain"
	plainLoop = "plain-loop"
	tdefs     = "tdefs"
	direct    = "tdefs-direct"
	gocryptfs = "gocryptfs"
	openssl   = "openssl"
	cp        = "cp"
)

const defaultCipher = blockcipher.AES256XTS

type kind int

const (
	kindPlain kind = iota
	kindTdefs
	kindGocryptfs
	kindLoop
	kindFscrypt
	kindReference // a program that one row compares tdefs with
)

// contender is one way to store files.
type contender struct {
	name    string
	kind    kind
	against []string // whom it is compared with; the first is its baseline
	// A secondary contender runs only in the headline rows, and there in
	// every other round, which leaves most of the time to the others.
	secondary bool

	cipher blockcipher.Algorithm // tdefs only
	binary string                // tdefs only; empty for the binary under test
	// preload makes a tdefs contender's workload use the direct path.
	preload bool
}

func allContenders() []contender {
	all := []contender{
		{name: plain},
		{name: "control", against: []string{plain}},
		{name: direct, kind: kindTdefs, cipher: defaultCipher, preload: true, against: []string{plain, gocryptfs}},
		{name: tdefs, kind: kindTdefs, cipher: defaultCipher, against: []string{plain, gocryptfs}},
	}
	for _, a := range blockcipher.Algorithms() {
		if a != defaultCipher {
			all = append(all, contender{name: "tdefs-" + a.String(), kind: kindTdefs, cipher: a, against: []string{plain}, secondary: true})
		}
	}
	return append(all,
		contender{name: direct + "-aes-128-xts", kind: kindTdefs, cipher: blockcipher.AES128XTS, preload: true, against: []string{plain}, secondary: true},
		contender{name: gocryptfs, kind: kindGocryptfs, against: []string{plain}},
		// fscrypt needs a file system made for it, so its baseline is an equal one.
		contender{name: plainLoop, kind: kindLoop, secondary: true},
		contender{name: "fscrypt", kind: kindFscrypt, against: []string{plainLoop}, secondary: true},
	)
}

// names lists what selects c on the command line.
func (c contender) names() []string {
	if c.secondary {
		return []string{c.name}
	}
	return []string{c.name, "core"}
}

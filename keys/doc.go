// Package keys keeps a volume's keyring: the generations of master keys, and
// the slots that unlock them. docs/format.md specifies the file.
//
// [Load] reads a [Keyring], which shows only what is public. With a [Secret] it
// becomes [Unlocked], which can change the keyring and yields the [Set] of keys
// that files are encrypted under.
//
// The package touches only the keyring's file, those beside it whose names start
// with the same name, and the file that [Keyring.Save] is given.
package keys

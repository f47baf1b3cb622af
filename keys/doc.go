// Package keys keeps a volume's keyring: the generations of master keys, and
// the slots that unlock them. docs/keyring-format.md specifies the file.
package keys

// Package packaging holds the files that scripts/package.sh ships, and the
// tests that install and run them.
package packaging

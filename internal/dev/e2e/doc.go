// Package e2e holds the tests that run the whole product: the tdefs binary,
// real mounts and an unmodified PostgreSQL.
package e2e

// Package e2e holds the tests that run the whole product: the tdefs binary,
// real mounts and an unmodified PostgreSQL. They touch only the scratch
// directories and loop images that testenv makes for them.
package e2e

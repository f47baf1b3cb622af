// Package enginetest tests the volume plugin under real Docker and Podman
// engines, with a PostgreSQL image that it builds from the host's packages.
package enginetest

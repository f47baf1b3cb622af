// Package loadtest holds only tests. They put a real mount under load from many
// processes and users, and feed it a damaged store. They touch only the volumes
// that testenv makes for them.
package loadtest

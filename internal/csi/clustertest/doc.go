// Package clustertest tests the driver and its chart on real Kubernetes: an API
// server and the provisioner on this machine, and a whole node in a guest.
package clustertest

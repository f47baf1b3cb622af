// Package restarttest holds the tests in which a mount's server or keeper is
// killed or reloaded at a chosen step. They touch only volumes of their own.
package restarttest

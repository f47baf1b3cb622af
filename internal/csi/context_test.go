package csi_test

import (
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/tdefs/tdefs/internal/dev/csirig"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// Every kernel refuses a label that no policy defines, so a mount would show that it was dropped.
func TestTheSELinuxContextReachesTheKernel(t *testing.T) {
	d := csirig.Running(t)
	c := d.Claim("db")
	c.Options = []string{`context="system_u:object_r:tdefs_undefined_t:s0:c1,c2"`}
	testenv.Must(t, c.Create())
	refused(t, c.Publish(), codes.Internal, "SELinux")
	testenv.Must(t, c.Delete())
	checkNothingLeft(t, d)
}

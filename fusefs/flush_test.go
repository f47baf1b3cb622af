package fusefs

import (
	"testing"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// A kernel that knows FOPEN_NOFLUSH never asks, so no mount can show this.
func TestAnOldKernelIsToldToStopFlushing(t *testing.T) {
	fs := &fileSystem{RawFileSystem: fuse.NewDefaultRawFileSystem()}
	if status := fs.Flush(nil, &fuse.FlushIn{}); status != fuse.ENOSYS {
		t.Errorf("Flush gave %v", status)
	}
}

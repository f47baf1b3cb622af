package csi_test

import (
	"errors"
	"os"
	"strings"
	"testing"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/tdefs/tdefs/internal/dev/csirig"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

func TestPodsShareOneMount(t *testing.T) {
	d := csirig.Running(t)
	writer := d.Published("db")
	writeRow(t, writer.Target)

	reader := writer.ForPod("reader")
	reader.ReadOnly = true
	testenv.Must(t, reader.Publish())
	checkRow(t, reader.Target)
	if err := os.WriteFile(reader.Target+"/row", nil, 0o600); !errors.Is(err, unix.EROFS) {
		t.Errorf("a write to a read-only mount: %v", err)
	}
	reader.ReadOnly = false
	refused(t, reader.Publish(), codes.AlreadyExists, "other options")
	alone := writer.ForPod("alone")
	alone.Mode = spec.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER
	refused(t, alone.Publish(), codes.FailedPrecondition, "ReadWriteOncePod")

	testenv.Must(t, writer.Unpublish())
	checkAbsent(t, writer.Target)
	checkRow(t, reader.Target)
	refused(t, writer.Delete(), codes.FailedPrecondition, "in use")
	testenv.Must(t, reader.Unpublish())
	testenv.Must(t, alone.Publish())
	checkRow(t, alone.Target)
	testenv.Must(t, alone.Unpublish())
	testenv.Must(t, writer.Delete())
	checkNothingLeft(t, d)
}

// Kubelet applies fsGroup and subPath itself, with these calls.
func TestFSGroupAndSubPath(t *testing.T) {
	d := csirig.Running(t)
	c := d.Published("db")
	testenv.Must(t, os.Chown(c.Target, -1, 2000))
	testenv.Must(t, unix.Chmod(c.Target, 0o2775))
	testenv.Run(t, "setpriv", "--reuid=1000", "--regid=1000", "--groups=2000", "mkdir", c.Target+"/sub")
	if got := testenv.Run(t, "stat", "-c", "%u:%g %a", c.Target+"/sub"); got != "1000:2000 2755\n" {
		t.Errorf("a pod's new directory is %q", got)
	}
	subPath := c.ForPod("sub").Target
	testenv.Must(t, os.Mkdir(subPath, 0o755))
	testenv.Must(t, unix.Mount(c.Target+"/sub", subPath, "", unix.MS_BIND, ""))
	testenv.Must(t, c.Unpublish())
	writeRow(t, subPath)
	refused(t, c.Delete(), codes.FailedPrecondition, "in use")
	testenv.Must(t, errors.Join(unix.Unmount(subPath, 0), os.Remove(subPath)))
	testenv.Must(t, c.Delete())
	checkNothingLeft(t, d)
}

func TestNeverAPlaintextDirectory(t *testing.T) {
	d := csirig.Running(t)
	c := d.Published("db")
	writeRow(t, c.Target)
	testenv.Must(t, unix.Unmount(c.Target, 0))
	if err := os.WriteFile(c.Target+"/row", []byte(row), 0o600); !errors.Is(err, unix.EPERM) {
		t.Errorf("a write to the bare directory: %v", err)
	}
	checkProblems(t, c, "NotMounted")
	testenv.Must(t, c.Publish())
	checkRow(t, c.Target)

	used := c.ForPod("used")
	testenv.Must(t, os.Mkdir(used.Target, 0o755))
	writeRow(t, used.Target)
	refused(t, used.Publish(), codes.Internal, "not empty")
	refused(t, used.Unpublish(), codes.Internal, "not empty")
	checkRow(t, used.Target)
}

func TestANewPodReplacesADeadMount(t *testing.T) {
	d := csirig.Running(t)
	old := d.Published("db")
	writeRow(t, old.Target)
	checkProblems(t, old)
	killDaemon(t, old)
	checkProblems(t, old, "MountFailed")
	_, err := old.Bytes()
	refused(t, err, codes.Internal, "dead")

	fresh := old.ForPod("fresh")
	testenv.Must(t, fresh.Publish())
	checkRow(t, fresh.Target)
	testenv.Must(t, old.Publish())
	checkRow(t, old.Target)
	killDaemon(t, old)
	testenv.Must(t, errors.Join(old.Unpublish(), fresh.Unpublish(), old.Delete()))
	checkNothingLeft(t, d)
}

func TestBadRequestsLeaveNothing(t *testing.T) {
	d := csirig.Running(t)
	for reason, spoil := range map[string]func(*csirig.Claim){
		"valid ones are cipher": func(c *csirig.Claim) { c.Parameters = map[string]string{"key": goodKey} },
		"keystream":             func(c *csirig.Claim) { c.Parameters = map[string]string{"cipher": "aes-256-ctr"} },
		`"true" or "false"`:     func(c *csirig.Claim) { c.Parameters = map[string]string{"fromSecret": goodKey} },
		"limit of 128 bytes":    func(c *csirig.Claim) { c.Parameters = map[string]string{"vaultKey": strings.Repeat("k", 129)} },
		"unknown mount option":  func(c *csirig.Claim) { c.Options = []string{"suid"} },
		"USER:ROLE:TYPE":        func(c *csirig.Claim) { c.Options = []string{`context="a:b:c",suid,x="`} },
		"ReadWriteOnce":         func(c *csirig.Claim) { c.Mode = spec.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER },
		"negative":              func(c *csirig.Claim) { c.Size = -1 },
	} {
		c := d.Claim("db")
		spoil(&c)
		refused(t, c.Create(), codes.InvalidArgument, reason)
	}
	huge := d.Claim("db")
	huge.Size = 1<<63 - 1
	refused(t, huge.Create(), codes.OutOfRange, "limit")
	outside := d.Claim("../pods")
	testenv.Must(t, outside.Delete())
	refused(t, outside.Publish(), codes.NotFound, "no such volume")
	checkNothingLeft(t, d)
	if strings.Contains(d.Log(), goodKey) {
		t.Error("a key that was given as a parameter is in the log")
	}
}

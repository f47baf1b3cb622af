package csi_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/tdefs/tdefs/internal/dev/csirig"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// localKubectl runs on this machine what "kubectl exec" would run in the driver's
// pod. The guest scenario runs the same recipes with the real one.
const localKubectl = `kubectl() {
	case "$*" in
	"get pvc "*) echo db ;;
	*" exec "*) while [ "$1" != -- ]; do shift; done; "${@:2}" ;;
	esac
}
`

func TestTheGuidesKeyRecipes(t *testing.T) {
	d := csirig.New(t)
	d.Root = d.Dir + "/root"
	d.Start()
	c := d.Claim("db")
	c.Size, c.Secret = 200<<20, map[string]string{"key": goodKey}
	testenv.Must(t, c.Create())
	testenv.Must(t, c.Publish())
	writeRow(t, c.Target)
	before := c.Daemon().Generation

	script := localKubectl
	for _, block := range csirig.GuideCommands(t) {
		if strings.Contains(block, "on_volume") {
			script += strings.ReplaceAll(block, "/var/lib/tdefs/csi", d.Root)
		}
	}
	cmd := exec.Command("bash", "-euo", "pipefail", "-c", script)
	cmd.Dir, cmd.Env = testenv.TempDir(t), []string{"PATH=" + filepath.Dir(testenv.Binary(t)) + ":/usr/bin:/bin"}
	testenv.Must(t, os.WriteFile(cmd.Dir+"/pg.key", []byte(goodKey+"\n"), 0o600))
	testenv.RunCommand(t, cmd)

	if c.Daemon().Generation == before {
		t.Error("the mount still uses the old data key")
	}
	checkRow(t, c.Target)
	testenv.Must(t, c.Unpublish())
	refused(t, c.Publish(), codes.PermissionDenied, "wrong secret")
	c.Secret["key"] = testenv.Run(t, "cat", cmd.Dir+"/pg.key")
	testenv.Must(t, c.Publish())
	checkRow(t, c.Target)
}

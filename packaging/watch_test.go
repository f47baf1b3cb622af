package packaging

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

const watcher = "patroni/tdefs-watch-postgres"

func TestWatcherStopsOnlyItsOwnServerOnADeadMount(t *testing.T) {
	testenv.NeedRoot(t)
	testenv.NeedProgram(t, "pgrep")
	v := testenv.MountedVolume(t, "--owner", "postgres")
	watched, other := testenv.Postgres(t, 15, v.Path("a (b) *")), testenv.Postgres(t, 15, v.Path("a (b) *2"))
	testenv.Must(t, watched.Init("--no-sync", "--wal-segsize=1"))
	testenv.Run(t, "cp", "-a", watched.Data, other.Data)
	testenv.Start(t, exec.Command(watcher, watched.Data+"/"))
	testenv.Must(t, watched.Start())
	testenv.Must(t, other.Start())
	testenv.SQL(t, watched, "SELECT pg_sleep(1.5)") // it leaves a healthy server alone

	v.Kill()
	testenv.Eventually(t, "the end of the watched server", func() bool {
		return strings.Contains(watched.Log(), "database system is shut down")
	})
	if strings.Contains(other.Log(), "received immediate shutdown request") {
		t.Error("it also stopped a server that it was not asked to watch")
	}
}

func TestWatcherRefusesBadArguments(t *testing.T) {
	for want, args := range map[string][]string{"usage": nil, "not an absolute path": {"data"}} {
		if r := testenv.Try(t, watcher, args...); r.Code != 2 || !strings.Contains(r.Stderr, want) {
			t.Errorf("%q: exit code %d, want 2 and %q in:\n%s", args, r.Code, want, r.Output())
		}
	}
}

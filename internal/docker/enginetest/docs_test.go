package enginetest

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// examples returns what a pattern captures in the docs, aimed at the sandbox's image, plugin and library.
func (s sandbox) examples(pattern string) (found []string) {
	s.t.Helper()
	docs, err := os.ReadFile(s.path("docker.md"))
	testenv.Must(s.t, err)
	local := strings.NewReplacer("\\\n", "", "image: postgres:17", "image: "+image+"\n    network_mode: none", "postgres:17", image,
		"driver: tdefs", "driver: "+s.name(), "driver=tdefs", "driver="+s.name(), "/usr/lib/tdefs", s.dir)
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(local.Replace(string(docs)), -1) {
		found = append(found, match[1])
	}
	if len(found) == 0 {
		s.t.Fatalf("the docs have nothing like %s", pattern)
	}
	return found
}

// runExamples returns the arguments of each "docker run" in the docs, with the database in the background.
func (s sandbox) runExamples(flags ...string) (runs [][]string) {
	for _, line := range s.examples(`docker run (.*)`) {
		runs = append(runs, slices.Concat([]string{"run", "--detach", "--pull", "never", "--network", "none"}, flags, strings.Fields(line)))
	}
	return runs
}

// compose returns a command on the Compose example in the docs.
func (e *engine) compose(args ...string) *exec.Cmd {
	testenv.Must(e.t, os.WriteFile(e.path("compose.yaml"), []byte(e.examples("(?s)```yaml\n(.*?)```")[0]), 0o600))
	cmd := exec.Command("docker-compose", append([]string{"-H", e.dockerHost(), "-p", "shop", "-f", e.path("compose.yaml")}, args...)...)
	cmd.Env = append(os.Environ(), "DOCKER_HOST="+e.dockerHost(), "POSTGRES_PASSWORD=unused")
	return cmd
}

func TestTheExamplesFailWithoutThePlugin(t *testing.T) {
	sandboxed(t, append([]string{"docker-compose"}, dockerPrograms...), func(s sandbox) {
		e := newDocker(s)
		runs := s.runExamples()
		for _, args := range runs {
			if slices.Contains(args, "-v") || !strings.Contains(strings.Join(args, " "), "--mount volume-driver=") {
				t.Errorf("the example %q does not name the driver", args)
			}
		}
		// One of each kind, since the engine looks for a plugin for 15 s.
		for _, cmd := range []*exec.Cmd{e.command(runs[0]...), e.compose("up", "--detach")} {
			if r := testenv.TryCommand(t, cmd); r.Code == 0 || !strings.Contains(r.Stderr, s.name()+`" not found`) {
				t.Errorf("%s: exit code %d\n%s", cmd, r.Code, r.Stderr)
			}
		}
		if made := e.do("volume", "ls", "--quiet") + e.do("ps", "--all", "--quiet"); made != "" {
			t.Errorf("the engine made %q", made)
		}
	})
}

package torture

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// redis is a server that syncs its append-only file before every reply.
type redis struct {
	rig    *rig
	server *process
}

func (r *redis) dir() string    { return filepath.Join(r.rig.mount, "redis") }
func (r *redis) socket() string { return r.rig.path("redis.sock") }

func (r *redis) create() error {
	if err := os.Mkdir(r.dir(), 0o700); err != nil {
		return err
	}
	if err := r.start(); err != nil {
		return err
	}
	if err := run(r.cli("HSET", "commits", "count", "0")); err != nil {
		return err
	}
	return r.server.stop()
}

func (r *redis) start() (err error) {
	r.server, err = spawn(r.rig.command("redis-server", "--port", "0", "--unixsocket", r.socket(), "--dir", r.dir(),
		"--save", "", "--appendonly", "yes", "--appendfsync", "always",
		// Small enough that the file is rewritten several times in a scenario.
		"--auto-aof-rewrite-min-size", "256kb"), r.rig.path("redis.log"))
	if err != nil {
		return err
	}
	return r.server.await(func() bool {
		reply, _ := output(r.cli("PING")) // fails until the server listens
		return reply == "PONG"
	})
}

func (r *redis) halt() error  { return r.server.kill() }
func (r *redis) close() error { return r.halt() }

func (r *redis) cli(args ...string) *exec.Cmd {
	return exec.Command("redis-cli", append([]string{"-s", r.socket(), "--raw"}, args...)...)
}

func (r *redis) client() *exec.Cmd { return r.cli() }

// commit writes its two halves in one command. Two would be logged within MULTI,
// and when such a record is torn, Redis 7.0 keeps the MULTI and so spoils its own
// file, on any file system.
func (r *redis) commit(id int64) string {
	return fmt.Sprintf(`EVAL "redis.call('HSET', 'commits', ARGV[1], ARGV[2], 'count' .. ARGV[1], 1); return '%s'" 0 %d %s`,
		acknowledgement, id, payload(id))
}

func (r *redis) chores(id int64) []string {
	return []string{"SET scratch " + strings.Repeat(payload(id), 10)}
}

func (r *redis) contents() (string, error) {
	return output(r.cli("EVAL", `
		local lines, fields = {0}, redis.call('HGETALL', 'commits')
		for i = 1, #fields, 2 do
			if fields[i]:find('^count') then
				lines[1] = lines[1] + fields[i + 1]
			else
				lines[#lines + 1] = fields[i] .. '\t' .. fields[i + 1]
			end
		end
		return lines`, "0"))
}

func (r *redis) check(*Result) error {
	if err := r.server.stop(); err != nil {
		return err
	}
	return run(exec.Command("redis-check-aof", filepath.Join(r.dir(), "appendonlydir", "appendonly.aof.manifest")))
}

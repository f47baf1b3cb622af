package vm

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/tdefs/tdefs/internal/dev/child"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// agent is a connection to qemu-guest-agent, for one goroutine.
type agent struct {
	conn    net.Conn
	replies *json.Decoder
}

type request struct {
	Execute   string    `json:"execute"`
	Arguments arguments `json:"arguments"`
}

type arguments struct {
	Path string   `json:"path,omitempty"`
	Args []string `json:"arg,omitempty"`
	Env  []string `json:"env,omitempty"`
	Pid  int      `json:"pid,omitempty"`
}

type reply struct {
	Pid    int  `json:"pid"`
	Exited bool `json:"exited"`
	Code   int  `json:"exitcode"`
	Signal int  `json:"signal"`
}

// dialAgent connects to qemu, which holds requests until the agent has started.
func dialAgent(socket string, qemu *child.Process) (*agent, error) {
	for qemu.Running() {
		if conn, err := net.Dial("unix", socket); err == nil {
			return &agent{conn, json.NewDecoder(conn)}, nil
		}
		time.Sleep(100 * time.Millisecond)
	}
	return nil, errors.Join(errors.New("qemu ended early"), qemu.Wait(time.Second))
}

func (a *agent) close() error { return a.conn.Close() }

func (a *agent) call(command string, args arguments) (reply, error) {
	var response struct {
		Return reply
		Error  *struct{ Desc string }
	}
	err := errors.Join(a.conn.SetDeadline(time.Now().Add(testenv.Timeout)), json.NewEncoder(a.conn).Encode(request{command, args}))
	if err == nil {
		err = a.replies.Decode(&response)
	}
	if err == nil && response.Error != nil {
		err = errors.New(response.Error.Desc)
	}
	if err != nil {
		return reply{}, fmt.Errorf("%s in the guest: %w", command, err)
	}
	return response.Return, nil
}

// start runs a bash script as root, and returns its process id.
func (a *agent) start(script string) (int, error) {
	r, err := a.call("guest-exec", arguments{
		Path: "/bin/bash", Args: []string{"-euo", "pipefail", "-c", script},
		Env: []string{"HOME=/root", "LANG=C.UTF-8", "PATH=/usr/local/bin:/usr/sbin:/usr/bin"},
	})
	return r.Pid, err
}

// wait returns a script's exit code, which is -1 if a signal ended it.
func (a *agent) wait(pid int, limit time.Duration) (int, error) {
	deadline := time.Now().Add(limit)
	for pause := 20 * time.Millisecond; time.Now().Before(deadline); pause = min(2*pause, 500*time.Millisecond) {
		time.Sleep(pause)
		switch r, err := a.call("guest-exec-status", arguments{Pid: pid}); {
		case err != nil:
			return 0, err
		case r.Signal != 0:
			return -1, nil
		case r.Exited:
			return r.Code, nil
		}
	}
	return 0, fmt.Errorf("still running after %v", limit)
}

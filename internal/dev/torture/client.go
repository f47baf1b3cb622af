package torture

import (
	"bufio"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"sync"
	"time"
)

// acknowledgement is the one line that a database's client prints once a
// request has succeeded.
const acknowledgement = "OK"

// A client is a database's own command-line client, fed one request at a time.
// Only close may be called concurrently with other methods.
type client struct {
	in    io.Writer
	out   *bufio.Reader
	close func()
}

func connect(cmd *exec.Cmd) (*client, error) {
	in, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	out, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	// An error has to count as a reply: redis-cli prints one and reads on.
	cmd.Stderr = cmd.Stdout
	c := &client{in: in, out: bufio.NewReader(out)}
	ownGroup(cmd)
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	c.close = sync.OnceFunc(func() {
		// The client is killed, so its exit status says nothing.
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	return c, nil
}

// send returns nil only if the database acknowledged the request.
func (c *client) send(request string) error {
	timer := time.AfterFunc(timeout, c.close)
	defer timer.Stop()
	var reply string
	_, err := io.WriteString(c.in, request+"\n")
	if err == nil {
		reply, err = c.out.ReadString('\n')
	}
	if err == nil && reply == acknowledgement+"\n" {
		return nil
	}
	c.close()
	return fmt.Errorf("no acknowledgement: %s", strings.TrimSpace(reply))
}

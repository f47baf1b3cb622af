package postgres

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"github.com/tdefs/tdefs/internal/failure"
)

// A Session is one connection to a server. It goes through psql, so that it can
// belong to another system user, and so that libpq's variables and files all count.
type Session struct {
	cmd     *exec.Cmd
	queries io.WriteCloser
	answers *bufio.Reader
	// complaint delivers what psql said last, once it has ended.
	complaint chan string
}

// linesKept is how many lines of psql's last error are reported.
const linesKept = 4

// Connect opens a session with the server that PGHOST, PGPORT and PGUSER name.
// If user is not nil, psql runs as that user. The server's warnings go to warn.
func Connect(ctx context.Context, user *syscall.Credential, warn func(string)) (*Session, error) {
	cmd := exec.CommandContext(ctx, "psql", "--no-psqlrc", "--quiet", "--no-align", "--tuples-only",
		"--field-separator-zero", "--record-separator-zero", "--set=ON_ERROR_STOP=1")
	// SQL_ASCII turns conversion off, so paths arrive as the bytes that they are.
	cmd.Env = append(os.Environ(), "PGCLIENTENCODING=SQL_ASCII", "PGAPPNAME=tdefs backup")
	if user != nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: user}
		cmd.Dir, cmd.Env = "/", append(cmd.Env, "HOME=") // libpq then looks up that user's home
	}
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	stderr, errErr := cmd.StderrPipe()
	if err := errors.Join(inErr, outErr, errErr); err != nil {
		return nil, err
	}
	if err := cmd.Start(); errors.Is(err, exec.ErrNotFound) {
		return nil, failure.WithHint(err, "install PostgreSQL's client, or add its directory to PATH")
	} else if err != nil {
		return nil, fmt.Errorf("cannot run psql: %w", err)
	}
	s := &Session{cmd: cmd, queries: stdin, answers: bufio.NewReader(stdout), complaint: make(chan string, 1)}
	go s.readMessages(stderr, warn)

	// The session sits idle for as long as a backup takes, and may be a superuser's.
	_, err := s.query(1, `SET search_path = pg_catalog; SELECT count(set_config(name, '0', false)) FROM pg_settings
		WHERE name IN ('statement_timeout', 'idle_session_timeout', 'transaction_timeout')`)
	if err != nil {
		s.Close()
		return nil, failure.WithHint(err, "PGHOST, PGPORT and PGUSER choose the server; for peer authentication, add --as postgres")
	}
	return s, nil
}

func (s *Session) readMessages(stderr io.Reader, warn func(string)) {
	var last []string
	for lines := bufio.NewScanner(stderr); lines.Scan(); {
		line := strings.TrimSpace(lines.Text())
		if _, warning, ok := strings.Cut(line, "WARNING:"); ok {
			warn("PostgreSQL says: " + strings.TrimSpace(warning))
		} else {
			last = append(last[max(0, len(last)+1-linesKept):], line)
		}
	}
	s.complaint <- strings.Join(last, " ")
	close(s.complaint)
}

// query runs a statement that returns one row of n columns.
func (s *Session) query(n int, statement string) ([]string, error) {
	_, err := io.WriteString(s.queries, statement+";\n")
	row := make([]string, n)
	for i := 0; i < n && err == nil; i++ {
		row[i], err = s.answers.ReadString(0)
		row[i] = strings.TrimSuffix(row[i], "\x00")
	}
	if err != nil {
		return nil, fmt.Errorf("no answer from PostgreSQL: %s", cmp.Or(<-s.complaint, "psql has ended"))
	}
	return row, nil
}

// Close ends the session, and with it any backup that was not stopped.
func (s *Session) Close() {
	_ = s.queries.Close() // psql may have ended already
	<-s.complaint
	_ = s.cmd.Wait() // query has reported any failure that matters
}

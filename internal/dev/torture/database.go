package torture

import (
	"fmt"
	"os/exec"
	"strconv"
	"strings"
)

// An Engine names a database program.
type Engine string

// The engines that can be tortured.
const (
	Postgres15 Engine = "postgres15"
	Postgres18 Engine = "postgres18"
	MariaDB    Engine = "mariadb"
	SQLite     Engine = "sqlite"
	Redis      Engine = "redis"
)

// A database is one instance of an engine, with its files on a rig's mount.
type database interface {
	// create makes the files and the schema, and leaves the database stopped.
	create() error
	// start returns once recovery is over and requests are served.
	start() error
	// halt ends the database with no chance to tidy up, if it is running.
	halt() error
	// close halts the database and frees all that it holds outside the rig.
	close() error

	// client returns a command that reads requests and prints acknowledgement for each.
	client() *exec.Cmd
	// commit returns a request that stores payload(id) and counts it, atomically.
	commit(id int64) string
	// chores returns one cycle of upkeep requests that grow, rewrite and
	// remove files. The id has not been used before.
	chores(id int64) []string

	// contents returns the number of commits counted, then a line for each
	// commit present: its id, a tab and its payload.
	contents() (string, error)
	// check runs the engine's own checkers and stops the database cleanly.
	check(*Result) error
}

func newDatabase(s Scenario, r *rig) (database, error) {
	switch s.Engine {
	case Postgres15:
		return newPostgres(15, s, r)
	case Postgres18:
		return newPostgres(18, s, r)
	case MariaDB:
		return &mariadb{rig: r}, nil
	case SQLite:
		return &sqlite{rig: r}, nil
	case Redis:
		return &redis{rig: r}, nil
	}
	return nil, fmt.Errorf("unknown engine %q", s.Engine)
}

// payload varies in length, so that commits end at every offset in a cell.
func payload(id int64) string {
	return strings.Repeat(strconv.FormatInt(id, 10)+".", 1+int(id%61))
}

// commitsIn returns the commits that a database holds, having checked that
// each is intact and that none was applied in part.
func commitsIn(db database) (map[int64]bool, error) {
	contents, err := db.contents()
	if err != nil {
		return nil, err
	}
	lines := strings.Split(contents, "\n")
	found := make(map[int64]bool)
	for _, line := range lines[1:] {
		key, value, _ := strings.Cut(line, "\t")
		id, err := strconv.ParseInt(key, 10, 64)
		if err != nil || id < 0 || value != payload(id) {
			return nil, fmt.Errorf("a row reads %q, which no client wrote", line)
		}
		found[id] = true
	}
	if lines[0] != strconv.Itoa(len(found)) {
		return nil, fmt.Errorf("the counters add up to %s commits, but there are %d rows", lines[0], len(found))
	}
	return found, nil
}

// counters is how many rows share the count of commits in the SQL engines.
// Updating them gives each commit an overwrite beside its append.
const counters = 100

// sqlCommit is the body of a commit in the SQL engines.
func sqlCommit(id int64) string {
	return fmt.Sprintf("INSERT INTO commits VALUES (%d, '%s'); UPDATE counters SET n = n + 1 WHERE id = %d;",
		id, payload(id), id%counters)
}

// sqlSchema creates the tables that sqlCommit writes to.
func sqlSchema() string {
	rows := make([]string, counters)
	for i := range rows {
		rows[i] = fmt.Sprintf("(%d, 0)", i)
	}
	return `CREATE TABLE commits (id bigint PRIMARY KEY, payload varchar(1000) NOT NULL);
		CREATE TABLE counters (id int PRIMARY KEY, n bigint NOT NULL);
		INSERT INTO counters VALUES ` + strings.Join(rows, ", ") + ";"
}

const (
	sqlAcknowledge = " SELECT '" + acknowledgement + "';"
	sqlContents    = "SELECT sum(n) FROM counters; SELECT id, payload FROM commits;"
)

// acknowledged makes each SQL statement print the acknowledgement when it succeeds.
func acknowledged(statements ...string) []string {
	for i := range statements {
		statements[i] += ";" + sqlAcknowledge
	}
	return statements
}

// withInput gives cmd its standard input.
func withInput(cmd *exec.Cmd, input string) *exec.Cmd {
	cmd.Stdin = strings.NewReader(input)
	return cmd
}

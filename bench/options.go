package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/tdefs/tdefs/internal/dev/loopfs"
)

const (
	mib       = 1 << 20
	usualTurn = 250 * time.Millisecond
)

// sizes says how much work a run does.
type sizes struct {
	Scale   int           `json:"scale"`    // of pgbench
	FileMiB int           `json:"file_mib"` // of fio's file
	Slice   time.Duration `json:"slice_ns"`
	Rounds  int           `json:"rounds"`           // 0 for as many as each row's time allows
	Setups  int           `json:"setups,omitempty"` // how often each row is set up afresh
	Effort  float64       `json:"effort"`           // multiplies each row's time
	Turn    time.Duration `json:"turn_ns"`
	Budget  time.Duration `json:"budget_ns,omitempty"` // replaces each row's time
}

// profile is a set of defaults for the flags.
type profile struct {
	sizes
	rows, contenders string
}

var profiles = map[string]profile{
	"default": {sizes{Scale: 16, FileMiB: 256, Slice: time.Second, Turn: usualTurn, Effort: 1}, "standard", ""},
	"quick":   {sizes{Scale: 16, FileMiB: 256, Slice: time.Second, Turn: usualTurn, Effort: 0.5}, "headline", "core"},
	"large":   {sizes{Scale: 1000, FileMiB: 4096, Slice: 10 * time.Minute, Turn: usualTurn, Rounds: 6, Effort: 1}, "large-*", "core"},
	"smoke":   {sizes{Scale: 1, FileMiB: 8, Slice: 100 * time.Millisecond, Turn: 50 * time.Millisecond, Rounds: 1, Effort: 1}, "*", ""},
}

type options struct {
	sizes
	args                []string
	rows                []row
	contenders          []contender
	dir, out            string
	binary              string
	postgres            int
	disk                loopfs.Type // empty for the file system of dir
	publish             string
	list, merge, resume bool
}

func parseOptions(args []string, usage io.Writer) (*options, error) {
	o := &options{args: args}
	var extras []contender
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	name := flags.String("profile", "default", "default, quick, large or smoke; it sets the flags that are not given")
	rows := flags.String("rows", "", "comma-separated `names` or patterns such as 'fio-*', or headline or standard")
	contenders := flags.String("contenders", "", "comma-separated `names` or patterns, or core; they run in every chosen row")
	flags.StringVar(&o.dir, "dir", "/var/tmp", "a `directory` on the disk to measure, which user postgres can enter")
	flags.StringVar(&o.out, "out", "dist/bench", "the `directory` for results.json, results.md and results.svg")
	flags.StringVar(&o.binary, "tdefs", "", "the tdefs `binary` to measure, with libtdefs.so beside it (default: build this checkout)")
	flags.IntVar(&o.postgres, "postgres", 15, "PostgreSQL's major `version`")
	flags.IntVar(&o.Scale, "scale", 0, "pgbench's scale")
	flags.IntVar(&o.FileMiB, "file-mib", 0, "the size of fio's file; import and rekey get twice as much")
	flags.IntVar(&o.Rounds, "rounds", 0, "run exactly this many rounds, instead of as many as each row's time allows")
	flags.IntVar(&o.Setups, "setups", 1, "measure each row on this many new sets of clusters and files, and give the interval between them")
	flags.DurationVar(&o.Slice, "slice", 0, "twice the length of a slice of fio; the length of one in the large rows")
	flags.DurationVar(&o.Turn, "turn", 0, "the length of a slice in the rows that count pgbench's transactions")
	flags.DurationVar(&o.Budget, "budget", 0, "give each row this much `time`, instead of its own")
	flags.StringVar((*string)(&o.disk), "disk", "", "put the data on a loop image with this `file system`: ext4 (with a journal) or xfs")
	flags.BoolVar(&o.merge, "merge", false, "keep the results in -out that this run does not replace")
	flags.BoolVar(&o.resume, "resume", false, "like -merge, and skip the rows that -out already has")
	flags.StringVar(&o.publish, "publish", "", "measure nothing, and write the results in -out into the README and docs of this `checkout`")
	flags.Float64Var(&o.Effort, "effort", 0, "multiply each row's time by this `factor`")
	flags.BoolVar(&o.list, "list", false, "list the rows and contenders")
	addExtra := func(preload bool) func(string) error {
		return func(s string) error {
			c, err := parseExtra(s, preload, slices.Concat(allContenders(), extras))
			extras = append(extras, c)
			return err
		}
	}
	flags.Func("extra", "add another tdefs binary as a contender, given as `NAME=PATH`; may be repeated", addExtra(false))
	flags.Func("extra-direct", "like -extra, on the direct path with the library beside it: `NAME=PATH`", addExtra(true))
	flags.SetOutput(io.Discard)
	if err := flags.Parse(args); err != nil {
		if errors.Is(err, flag.ErrHelp) {
			flags.SetOutput(usage)
			flags.Usage()
		}
		return nil, err
	}
	if flags.NArg() > 0 {
		return nil, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	}

	p, ok := profiles[strings.ToLower(*name)]
	if !ok {
		return nil, fmt.Errorf("unknown profile %q: choose default, quick, large or smoke", *name)
	}
	o.sizes = sizes{
		cmp.Or(o.Scale, p.Scale), cmp.Or(o.FileMiB, p.FileMiB), cmp.Or(o.Slice, p.Slice),
		cmp.Or(o.Rounds, p.Rounds), o.Setups, cmp.Or(o.Effort, p.Effort), cmp.Or(o.Turn, p.Turn), o.Budget,
	}
	if o.Scale < 1 || o.Slice < time.Millisecond || o.Rounds < 0 || o.Setups < 1 || !(o.Effort > 0 && o.Effort <= 1000) {
		return nil, errors.New("-scale, -slice, -rounds, -setups and -effort must be positive, and -effort at most 1000")
	}
	if o.Turn < time.Millisecond || o.Budget < 0 {
		return nil, errors.New("-turn and -budget must be positive")
	}
	if o.disk != "" && o.disk != loopfs.Ext4 && o.disk != loopfs.XFS {
		return nil, fmt.Errorf("unknown -disk %q: choose ext4 or xfs", o.disk)
	}
	if o.FileMiB < 4 || o.FileMiB%4 != 0 {
		return nil, errors.New("-file-mib must be a multiple of 4, since four jobs share the file")
	}

	var err error
	if o.rows, err = choose("row", cmp.Or(*rows, p.rows), allRows(), row.names); err != nil {
		return nil, err
	}
	o.contenders, err = chooseContenders(cmp.Or(*contenders, p.contenders), extras)
	return o, err
}

var extraName = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{0,23}$`)

func parseExtra(s string, preload bool, taken []contender) (contender, error) {
	name, binary, ok := strings.Cut(s, "=")
	name = strings.ToLower(name)
	if !ok || !extraName.MatchString(name) {
		return contender{}, errors.New("want NAME=PATH, with a name of at most 24 letters, digits, dots and dashes")
	}
	if name == openssl || name == cp || slices.ContainsFunc(taken, func(c contender) bool { return c.name == name }) {
		return contender{}, fmt.Errorf("the name %s is taken", name)
	}
	binary, err := findBinary(binary)
	rival := tdefs
	if preload {
		rival = direct
	}
	return contender{name: name, kind: kindTdefs, cipher: defaultCipher, binary: binary, preload: preload, against: []string{plain, rival}}, err
}

// findBinary returns an absolute path, which holds in any working directory.
func findBinary(name string) (string, error) {
	found, err := exec.LookPath(name)
	if err != nil {
		return "", err
	}
	return filepath.Abs(found)
}

func chooseContenders(list string, extras []contender) ([]contender, error) {
	all := append(allContenders(), extras...)
	if list == "" {
		return all, nil
	}
	for _, c := range extras {
		list += "," + c.name
	}
	chosen, err := choose("contender", list, all, contender.names)
	for i := range chosen {
		chosen[i].secondary = false
	}
	return chosen, err
}

// choose returns, in their own order, the items with a name that matches one
// of the comma-separated patterns.
func choose[T any](what, list string, items []T, names func(T) []string) ([]T, error) {
	wanted := make([]bool, len(items))
	for pattern := range strings.SplitSeq(strings.ToLower(list), ",") {
		found := false
		for i, item := range items {
			for _, name := range names(item) {
				// A malformed pattern matches nothing, which is reported below.
				if ok, _ := path.Match(strings.TrimSpace(pattern), name); ok {
					wanted[i], found = true, true
				}
			}
		}
		if !found {
			return nil, fmt.Errorf("no %s matches %q", what, pattern)
		}
	}
	var chosen []T
	for i, item := range items {
		if wanted[i] {
			chosen = append(chosen, item)
		}
	}
	return chosen, nil
}

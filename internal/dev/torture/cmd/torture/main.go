// Command torture runs the crash scenarios of package torture and prints a
// table of the results. Start it through scripts/torture.sh.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tdefs/tdefs/internal/dev/torture"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "torture:", err)
		os.Exit(1)
	}
}

func run() error {
	var config torture.Config
	flag.StringVar(&config.Tdefs, "tdefs", "tdefs", "the tdefs `program`")
	flag.StringVar(&config.Gocryptfs, "gocryptfs", "gocryptfs", "the gocryptfs `program`")
	flag.StringVar(&config.Library, "library", "", "the `path` of libtdefs.so, which every user must be able to read")
	direct := flag.Bool("direct", false, "run the databases on the direct path, with -library")
	flag.Uint64Var(&config.Seed, "seed", rand.Uint64(), "picks the moments of the faults")
	parent := flag.String("dir", "/tmp", "the `directory` for disk images and evidence; the user postgres must be able to enter it")
	only := flag.String("only", "", "run only the scenarios whose name matches this `regexp`")
	crashes := flag.Int("crashes", 0, "crash each scenario this many times, not as often as planned")
	jobs := flag.Int("jobs", 2*runtime.NumCPU(), "how many scenarios run at once")
	list := flag.Bool("list", false, "print the scenarios' names and stop")
	flag.Parse()
	if flag.NArg() > 0 || *jobs < 1 || *crashes < 0 {
		return errors.New("want only flags, with -jobs and -crashes above zero; see -help")
	}

	all := torture.Plan()
	if *direct {
		if config.Library == "" {
			return errors.New("-direct needs -library")
		}
		all = torture.DirectPlan()
	}
	plan, err := choose(all, *only, *crashes)
	if err != nil {
		return err
	}
	if *list {
		for _, s := range plan {
			fmt.Println(s)
		}
		return nil
	}
	if config.Dir, err = workDir(*parent); err != nil {
		return err
	}
	defer os.Remove(config.Dir) //nolint:errcheck // it fails, as it should, if evidence is left

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	fmt.Fprintf(os.Stderr, "%d scenarios in %s, seed %d\n", len(plan), config.Dir, config.Seed)
	results, err := play(ctx, config, plan, *jobs)
	if slices.ContainsFunc(results, func(r torture.Result) bool { return !r.Passed() }) {
		err = errors.Join(err, errors.New("a scenario failed"))
	}
	return errors.Join(err, torture.WriteTable(os.Stdout, results))
}

func choose(all []torture.Scenario, only string, crashes int) ([]torture.Scenario, error) {
	pattern, err := regexp.Compile("(?i)" + only)
	if err != nil {
		return nil, fmt.Errorf("-only: %w", err)
	}
	var plan []torture.Scenario
	for _, s := range all {
		if crashes > 0 && !s.Control {
			s.Crashes = crashes
		}
		if pattern.MatchString(s.String()) {
			plan = append(plan, s)
		}
	}
	if len(plan) == 0 {
		return nil, fmt.Errorf("no scenario matches %q; see -list", only)
	}
	return plan, nil
}

func workDir(parent string) (string, error) {
	parent, err := filepath.Abs(parent)
	if err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp(parent, "tdefs-torture")
	if err != nil {
		return "", err
	}
	return dir, os.Chmod(dir, 0o755)
}

// play returns a result for each scenario that could be run. One that could
// not does not stop the others.
func play(ctx context.Context, config torture.Config, plan []torture.Scenario, jobs int) ([]torture.Result, error) {
	results, errs := make([]torture.Result, len(plan)), make([]error, len(plan))
	var group errgroup.Group
	group.SetLimit(jobs)
	for i, s := range plan {
		group.Go(func() error {
			if ctx.Err() != nil {
				return nil
			}
			own, start := config, time.Now()
			own.Seed += uint64(i)
			r, err := torture.Run(ctx, own, s)
			if err != nil && ctx.Err() == nil {
				errs[i] = fmt.Errorf("%s: %w", s, err)
			}
			results[i] = r
			report := fmt.Sprintf("%s: %d of %d clean, with %d commits, in %s\n", s, r.Clean, r.Done, r.Acknowledged, time.Since(start).Round(time.Second))
			for _, failure := range r.Failures {
				report += "    " + strings.ReplaceAll(failure.Error(), "\n", "\n        ") + "\n"
			}
			fmt.Fprint(os.Stderr, report)
			return nil
		})
	}
	err := errors.Join(group.Wait(), errors.Join(errs...), context.Cause(ctx))
	return slices.DeleteFunc(results, func(r torture.Result) bool { return r.Done == 0 }), err
}

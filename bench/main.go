// Command bench compares tdefs with the plain file system, gocryptfs and
// fscrypt, side by side. README.md describes its rows and its method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/tdefs/tdefs/internal/progress"
)

func main() {
	o, err := parseOptions(os.Args[1:], os.Stderr)
	if errors.Is(err, flag.ErrHelp) {
		return
	} else if err != nil {
		fmt.Fprintf(os.Stderr, "bench: %v\nhint: see -help and -list\n", err)
		os.Exit(2)
	}
	if o.list {
		list(os.Stdout)
		return
	}
	if o.publish != "" {
		exitIf(publish(o.out, o.publish))
		return
	}
	// PostgreSQL runs as another user, who must be able to reach its directory.
	syscall.Umask(0o022)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err = benchmark(ctx, o, os.Stderr)
	stop()
	exitIf(err)
}

func exitIf(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func list(w io.Writer) {
	fmt.Fprintln(w, "Rows (* is a headline row):")
	for _, r := range allRows() {
		name := r.name
		if r.headline {
			name += " *"
		}
		fmt.Fprintf(w, "  %-22s %s\n", name, r.title)
	}
	fmt.Fprintln(w, "Contenders:")
	for _, c := range allContenders() {
		fmt.Fprintln(w, " ", c.name)
	}
}

// benchmark measures every chosen row, even after one fails, and saves the
// report after each, so that an interrupted run still leaves its results.
func benchmark(ctx context.Context, o *options, log io.Writer) (err error) {
	rep := &report{}
	if o.merge || o.resume {
		if rep, err = loadReport(o.out); err != nil {
			return err
		}
	}
	rows := slices.DeleteFunc(slices.Clone(o.rows), func(r row) bool {
		return o.resume && rep.has(r.name, string(o.disk), r.entrants(o.contenders), o.Setups)
	})
	l, err := newLab(ctx, o, log)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.close()) }()

	rep.Earlier = rep.runs()
	rep.run = newRun(ctx, l)
	if err := rep.save(o.out); err != nil {
		return err
	}
	var failed []string
	for i, r := range rows {
		start := time.Now()
		fmt.Fprintf(log, "[%d/%d] %s: %s\n", i+1, len(rows), r.name, r.title)
		result := l.measure(ctx, r)
		if ctx.Err() != nil {
			return fmt.Errorf("interrupted; the finished rows are in %s, and -resume measures the rest", o.out)
		}
		if i+1 == len(rows) || rows[i+1].family != r.family {
			result.fail("clean-up", l.endFamily())
		}
		result.Seconds = time.Since(start).Seconds()
		result.print(log)
		if len(result.Errors) > 0 {
			failed = append(failed, r.name)
		}
		rep.add(result)
		if err := rep.save(o.out); err != nil {
			return err
		}
	}
	fmt.Fprintf(log, "finished in %v; the results are in %s\n", time.Since(rep.Started).Round(time.Second), o.out)
	if failed != nil {
		return fmt.Errorf("%s with errors: %s", progress.Count(int64(len(failed)), "row"), strings.Join(failed, ", "))
	}
	return nil
}

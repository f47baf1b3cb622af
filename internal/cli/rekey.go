package cli

import (
	"errors"
	"math"
	"os/signal"
	"regexp"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"
	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/ops/rekey"
	"github.com/tdefs/tdefs/internal/progress"
	"github.com/tdefs/tdefs/internal/store"
)

func rekeyCommand() *cli.Command {
	return &cli.Command{
		Name:      "rekey",
		Usage:     "re-encrypt every file under a new generation, mounted or not",
		ArgsUsage: "STORE",
		Description: `The database can keep running. It needs free space for the largest file. After
Ctrl-C or a crash, the same command goes on where it stopped.

Examples:
  tdefs rekey --key-file /etc/tdefs/pg.key /srv/pg.store
  tdefs rekey --rate 50M /srv/pg.store`,
		Flags: append(unlockFlags(), jsonFlag(),
			&cli.StringFlag{Name: "rate", Usage: "copy at most `BYTES_PER_S`, such as 50M; K, M and G are powers of 1024"}),
		Action: func(c *cli.Context) error {
			rate, ok := parseRate(c.String("rate"))
			if c.IsSet("rate") && !ok {
				return usageError(c, "--rate %q is not a number of bytes above zero, such as 50M", c.String("rate"))
			}
			return onGenerations(func(c *cli.Context, v *rekey.Volume, store *store.Store) error {
				return runRekey(c, v, store, rate)
			})(c)
		},
	}
}

var rateSyntax = regexp.MustCompile(`^(\d+(?:\.\d+)?) *(?:([KMG])I?)?B?(?:/S)?$`)

func parseRate(text string) (int64, bool) {
	match := rateSyntax.FindStringSubmatch(strings.ToUpper(strings.TrimSpace(text)))
	if match == nil {
		return 0, false
	}
	rate, err := strconv.ParseFloat(match[1], 64)
	rate *= map[string]float64{"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30}[match[2]]
	if err != nil || rate < 1 || rate >= math.MaxInt64 {
		return 0, false
	}
	return int64(rate), true
}

func runRekey(c *cli.Context, v *rekey.Volume, store *store.Store, rate int64) error {
	if err := store.CheckOneMount(); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(c.Context, unix.SIGINT, unix.SIGTERM)
	defer stop()
	resumed, err := v.Begin(ctx)
	if err != nil {
		return err
	}
	meter := progress.Start(c.App.ErrWriter, "re-keying")
	if resumed {
		meter.Println("Resuming an unfinished re-key.")
	}
	result, err := v.Finish(ctx, rate, func(p rekey.Progress) {
		meter.SetTotal(p.TotalBytes, p.TotalFiles)
		meter.Set(p.Bytes, p.Files)
	})
	meter.Stop()
	if err != nil && ctx.Err() != nil {
		return failure.New(failure.Failed, "the re-key was interrupted").WithHint("nothing is lost; run the same command again to go on")
	} else if err != nil {
		return err
	}
	warnOfFiles(c, "hard-linked, so left as it is:", result.Linked)
	warnOfFiles(c, "cannot read", result.Unreadable)
	left := leftByRekey(result)
	if c.Bool("json") {
		return errors.Join(left, printJSON(c, result))
	}
	say(c, "Re-keyed %s (%s) under generation %s. Back up the keyring again.",
		progress.Count(result.Files, "file"), progress.Bytes(result.Bytes), result.Generation)
	if left == nil {
		say(c, "The older generations are retired. Once no backup needs them: tdefs key prune %s", shellWord(store.Path()))
	}
	return left
}

func leftByRekey(result rekey.Result) error {
	switch {
	case result.Unreadable.Count > 0:
		return failure.New(failure.Damage, "%s could not be read, and so not re-keyed", progress.Count(result.Unreadable.Count, "file")).
			WithHint("'tdefs check' says more")
	case result.Linked.Count > 0:
		return failure.New(failure.Busy, "%s with several hard links kept the old generation", progress.Count(result.Linked.Count, "file")).
			WithHint("unmount the volume and run 'tdefs rekey' again, which then does only these")
	}
	return nil
}

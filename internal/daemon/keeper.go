package daemon

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/tdefs/tdefs/internal/daemon/control"
	"github.com/tdefs/tdefs/internal/daemon/harden"
	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/keeper"
	"github.com/tdefs/tdefs/keys"
)

// KeeperCommand is the hidden command that must call ResumeKeeper.
const KeeperCommand = "internal-keeper"

// commands passes on the arguments that made the mount, for ps and for the audit.
func commands(args []string) keeper.Commands {
	return keeper.Commands{
		Keeper: slices.Concat([]string{os.Args[0], KeeperCommand, "--"}, args),
		Server: slices.Concat([]string{os.Args[0], ServerCommand, "--"}, args),
		Env:    daemonEnvironment(),
	}
}

// Serve makes this process the keeper of a new mount, calls ready once the mount
// answers, and returns when it has been unmounted and the store is synced and
// unlocked. It destroys the keys in set. It takes over the process: its signals,
// limits and children. After a reload, the process goes on in ResumeKeeper.
func Serve(config Config, set *keys.Set, ready func(control.Status)) error {
	secret, err := set.MarshalBinary()
	if err != nil {
		return err
	}
	set.Destroy(set.Generations()...) // or they would outlast a prune
	return keep(config, map[string][]byte{keptKeys: secret, keptNotify: []byte(notifySocket())}, os.Args[1:], ready)
}

func keep(config Config, values map[string][]byte, args []string, ready func(control.Status)) error {
	k := newKeeper(args)
	k.Ready = func(value []byte) {
		status, _ := decode[control.Status](value) // this very program made it
		ready(status)
	}
	values[keptConfig] = encode(config)
	end, err := k.Run(values)
	if err != nil {
		return err
	}
	return explainEnd(end)
}

// ResumeKeeper is Serve for a keeper that follows another, or that has executed
// this program in a reload.
func ResumeKeeper(args []string) error {
	end, err := newKeeper(args).Resume()
	if errors.Is(err, keeper.ErrNotStarted) {
		return failure.New(failure.Usage, "%s is for tdefs's own use", KeeperCommand).WithHint("use 'tdefs mount'")
	} else if err != nil {
		return err
	}
	return explainEnd(end)
}

func newKeeper(args []string) *keeper.Keeper {
	k := &keeper.Keeper{Commands: commands(args), Stop: catchSignals()}
	harden.Daemon()
	return k
}

func explainEnd(end keeper.End) error {
	err := resultOf(end.Result)
	if err == nil && (end.Result == nil || end.Exit.ExitStatus() != 0) {
		err = fmt.Errorf("the server ended unexpectedly (%s)", end.Exit)
	}
	if end.GaveUp == nil {
		return err
	}
	err = failure.New(failure.Failed, "the mount is dead: %w; the last: %w", end.GaveUp, err).
		WithHint("stop the database, and mount the volume again")
	// The server does all other logging. Without a file, the caller prints the error.
	if state, decodeErr := decode[mountState](end.Values[keptState]); decodeErr == nil && state.Status.LogFile != "" {
		d := &daemon{status: state.Status}
		d.config, _ = decode[Config](end.Values[keptConfig]) // the defaults will do
		if d.reopenLog() == nil {
			d.log.Error("gave up restarting the server", "error", err)
		}
	}
	return err
}

// resultOf returns the error in a server's last word, if there was one.
func resultOf(result []byte) error {
	if result == nil {
		return nil
	}
	packed, err := decode[control.Failure](result)
	if err != nil {
		return err
	}
	return packed.Err()
}

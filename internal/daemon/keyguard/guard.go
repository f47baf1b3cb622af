// Package keyguard keeps a mounted volume's keyring from being lost. It holds
// the newest sealed copy, watches the file, and writes the copy beside it when
// the file is missing or damaged. It unseals nothing, and writes no other file.
package keyguard

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/keys"
)

const (
	// retryInterval applies only during an alarm, or while inotify is not to be had.
	retryInterval = 5 * time.Second
	// refreshTimeout keeps a frozen disk from stalling those who ask.
	refreshTimeout = 2 * time.Second
)

// Config says what to guard.
type Config struct {
	Store *store.Store
	// Keyring is the absolute path of the keyring, in the store or elsewhere.
	Keyring string
	// Generation is the one that new files get at the start.
	Volume, Generation keys.ID
	// Memory, if set, is a file in memory that outlives this process. The guard
	// keeps its copy there, and starts from the copy that it finds there.
	Memory *os.File
	// ReadOnly keeps the guard from removing anything. It still rescues.
	ReadOnly bool
	Log      *slog.Logger
}

// Guard watches one keyring. Its methods may be called concurrently.
type Guard struct {
	config Config
	path   string // leads to the keyring even if the store is renamed
	watch  *watch

	refresh  chan chan struct{}
	stop     chan struct{}
	stopOnce sync.Once
	stopped  chan struct{}
	alarm    atomic.Pointer[Alarm]

	mu         sync.Mutex // guards generation, and orders the changes of the rest
	generation keys.ID    // that the mount uses
	newest     atomic.Pointer[keys.Keyring]
	device     atomic.Uint64 // from which the keyring was last read
}

// Start takes its first copy of the keyring before it returns.
func Start(config Config) *Guard {
	g := &Guard{
		config: config, path: config.Keyring, generation: config.Generation,
		refresh: make(chan chan struct{}), stop: make(chan struct{}), stopped: make(chan struct{}),
	}
	if g.inStore() {
		g.path = fmt.Sprintf("/proc/self/fd/%d/%s", config.Store.Dir().Fd(), store.KeyringName)
	}
	g.watch = newWatch(g.path, config.Log)
	// The medium may have been taken away under an earlier server.
	newest, device := recall(config.Memory, config.Keyring)
	g.newest.Store(newest)
	g.device.Store(device)
	_, _ = g.inspect() // run looks again, and raises the alarm
	go g.run()
	return g
}

// Newest returns the last good keyring, or nil if there never was one.
func (g *Guard) Newest() *keys.Keyring { return g.newest.Load() }

// Alarm returns the present alarm, or nil. It does not wait.
func (g *Guard) Alarm() *Alarm { return g.alarm.Load() }

// Refresh is Alarm after a fresh look at the file.
func (g *Guard) Refresh() *Alarm {
	done, timeout := make(chan struct{}), time.After(refreshTimeout)
	select {
	case g.refresh <- done:
		select {
		case <-done:
		case <-timeout:
		}
	case <-g.stopped:
	case <-timeout:
	}
	return g.Alarm()
}

// Keep takes a keyring as the newest. The mount must call it before it writes
// a file under a new generation, or the copy could lack that generation.
func (g *Guard) Keep(keyring *keys.Keyring) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.generation = keyring.Current()
	g.keep(keyring, g.device.Load())
}

func (g *Guard) keep(keyring *keys.Keyring, device uint64) {
	moved := g.device.Swap(device) != device
	if old := g.newest.Swap(keyring); old != nil && old.Equal(keyring) && !moved {
		return
	}
	if err := remember(g.config.Memory, keyring, device); err != nil {
		g.config.Log.Warn("the copy of the keyring would not outlive this process", "error", err)
	}
}

// Close looks at the keyring a last time. It fails if the keyring is lost and
// no copy could be written. The store must still be open.
func (g *Guard) Close() error {
	g.stopOnce.Do(func() { close(g.stop) })
	<-g.stopped
	if alarm := g.Alarm(); alarm.LastCopy() {
		return failure.New(failure.Damage, "%w", alarm).WithHint("put a backup in its place with 'tdefs key restore'")
	}
	return nil
}

func (g *Guard) run() {
	defer close(g.stopped)
	defer g.watch.close()
	for asked := make(chan struct{}); ; {
		// Watch first, so that no change falls between the look and the wait.
		watching := g.watch.arm()
		looked := g.check()
		close(asked)
		asked = make(chan struct{})
		var retry <-chan time.Time
		if !watching || !looked || g.Alarm() != nil {
			retry = time.After(retryInterval)
		}
		select {
		case <-g.watch.changed:
		case asked = <-g.refresh:
		case <-retry:
		case <-g.stop:
			g.check()
			return
		}
	}
}

func (g *Guard) inStore() bool { return g.config.Keyring == g.config.Store.KeyringPath() }

// inspect reads the keyring, and keeps it if it would open the volume.
func (g *Guard) inspect() (*keys.Keyring, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	device, _ := g.medium() // first, since it may go as soon as it has been read
	keyring, err := keys.Peek(g.path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("the keyring %s is missing", g.path)
	case err != nil:
		return nil, err
	case keyring.Volume() != g.config.Volume:
		return nil, fmt.Errorf("the keyring %s is now that of another volume, %s", g.path, keyring.Volume())
	case !slices.ContainsFunc(keyring.Generations(), func(generation keys.Generation) bool { return generation.ID == g.generation }):
		return nil, fmt.Errorf("the keyring %s lacks generation %s, which the mount uses", g.path, g.generation)
	}
	g.keep(keyring, device)
	return keyring, nil
}

// check reports false if it could not look, for want of a descriptor.
func (g *Guard) check() (looked bool) {
	keyring, problem := g.inspect()
	if errors.Is(problem, unix.EMFILE) || errors.Is(problem, unix.ENFILE) {
		return false
	}
	if problem == nil || g.takenAway() {
		if g.alarm.Swap(nil) != nil {
			g.config.Log.Info("the keyring is back", "keyring", g.config.Keyring)
		}
		if problem == nil && !g.config.ReadOnly {
			if err := keyring.DropRescued(); err != nil {
				g.config.Log.Warn("cannot remove the rescued copy of the keyring", "error", g.describe(err))
			}
		}
		return true
	}
	_, unreadable := errors.AsType[*fs.PathError](problem)
	alarm := &Alarm{Problem: g.describe(problem), Unreadable: unreadable}
	// The alarm must not wait for a disk that is frozen.
	first := g.alarm.CompareAndSwap(nil, alarm)
	rescued := *alarm
	if err := g.rescue(); err != nil {
		rescued.Problem += ", and no copy of it could be written: " + g.describe(err)
	} else {
		rescued.Rescued = g.config.Keyring + keys.RescuedSuffix
	}
	if old := g.alarm.Swap(&rescued); first || *old != rescued {
		g.config.Log.Error("the keyring is lost: put it back with 'tdefs key restore'", "error", rescued.Problem, "rescued", rescued.Rescued)
	}
	return true
}

func (g *Guard) rescue() error {
	newest := g.Newest()
	if newest == nil {
		return errors.New("it was lost before the daemon had read it")
	}
	return newest.Rescue(g.path)
}

// describe shows the keyring's path as the user knows it.
func (g *Guard) describe(err error) string {
	return strings.ReplaceAll(err.Error(), g.path, g.config.Keyring)
}

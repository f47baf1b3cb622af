package keeper

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
)

// The names that this package uses itself.
const (
	lentPrefix      = "lent/"
	nameRestarts    = "keeper/restarts"
	nameStop        = "keeper/stop"
	nameWitness     = "keeper/witness"
	nameSyncFailure = "keeper/sync-failure"
)

// A set is what a process holds, by name. It owns the descriptors.
type set map[string]item

type item struct {
	Value []byte
	FD    int
}

func (s set) put(name string, value []byte) { s.hold(message{name: name, value: value, fd: noFD}) }

func (s set) hold(m message) {
	s.drop(m.name)
	s[m.name] = item{m.value, m.fd}
}

func (s set) drop(name string) {
	if old, held := s[name]; held {
		clear(old.Value) // it may be keys
		closeFD(old.FD)
		delete(s, name)
	}
}

func (s set) dropAll() {
	for name := range s {
		s.drop(name)
	}
}

func (s set) has(name string) bool {
	_, held := s[name]
	return held
}

func (s set) restarts() int { return number(s[nameRestarts].Value) }
func (s set) countRestart() { s.put(nameRestarts, digits(s.restarts()+1)) }

func digits(n int) []byte { return strconv.AppendInt(nil, int64(n), 10) }

func number(digits []byte) int {
	n, _ := strconv.Atoi(string(digits)) // 0 if there is none
	return n
}

// An Origin is why a server was started.
type Origin int

// The origins.
const (
	FirstStart Origin = iota
	Crash             // the server before it died, and the store has been synced since
	Reload            // the server before it still serves, until Link.TakeOver
)

// A start tells a new process what it has to know besides the set.
type start struct {
	Version int
	Origin  Origin
	Cause   string // of a Crash
	PID     int    // the sender's
}

func (s set) sendTo(peer *socket, how start) error {
	for name, it := range s {
		if err := peer.send(message{msgHold, name, it.Value, it.FD}); err != nil {
			return err
		}
	}
	how.Version = Version
	value, err := json.Marshal(how)
	if err != nil {
		return err
	}
	return peer.send(bare(msgStart, value))
}

// receiveUntil adds to the set until a message of the given kind arrives.
func (s set) receiveUntil(peer *socket, last kind) (message, error) {
	for {
		m, err := peer.receive()
		switch {
		case err != nil, m.kind == last:
			return m, err
		case m.kind != msgHold:
			return m, fmt.Errorf("unexpected message of kind %d", m.kind)
		}
		s.hold(m)
	}
}

// ErrNotStarted means that the process was not started by this package.
var ErrNotStarted = errors.New("not started by a keeper or a server")

// receiveSet is the other side of sendTo.
func receiveSet(peer *socket) (s set, how start, err error) {
	s = set{}
	m, err := s.receiveUntil(peer, msgStart)
	if err != nil {
		return nil, how, fmt.Errorf("%w: %w", ErrNotStarted, err)
	}
	if err = json.Unmarshal(m.value, &how); err == nil && how.Version != Version {
		err = fmt.Errorf("the mount keeps its state in version %d, and this tdefs needs version %d", how.Version, Version)
	}
	return s, how, err
}

// Package keylog records who unlocked a volume, who failed to, and who changed
// its keys. A record goes to the local syslog socket and to the store, where the
// package touches only key.log and key.log.1. It never sees a secret.
//
// Recording is best effort and bounded in time: a database must start even if
// its disk is full or frozen, or syslog is stuck.
package keylog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/keysource/vault"
	"github.com/tdefs/tdefs/keys"
)

// Log is where the records of one command on one volume go. The zero Log
// records nothing.
type Log struct {
	// Command is what the user ran, such as "key add".
	Command string
	// Store is the absolute path of the store's directory.
	Store string
	// ReadOnly keeps the records out of the store.
	ReadOnly bool
	// Logger, if set, gets each record too. A container seldom has syslog.
	Logger *slog.Logger
	// Warn, if set, is told of a record that could not be kept.
	Warn func(message string)
}

// Created records a new volume, once its store exists.
func (l Log) Created(keyring *keys.Unlocked) {
	l.add(keyring.Volume(), nil, Record{Event: Create, Slot: keyring.Slot(), Generation: keyring.Current().String()})
}

// Unlocked records an unlock, and from then on each change that is made with it.
func (l Log) Unlocked(keyring *keys.Unlocked) {
	volume, by := keyring.Volume(), keyring.Slot()
	l.add(volume, nil, Record{Event: Unlock, Slot: by})
	keyring.Observe(func(change keys.Change) { l.add(volume, change.Err, describe(change, by)...) })
}

// Failed records an unlock that failed.
func (l Log) Failed(keyring *keys.Keyring, cause error) {
	l.add(keyring.Volume(), cause, Record{Event: Unlock})
}

// describe returns a record for each difference that a change makes.
func describe(change keys.Change, by string) (records []Record) {
	if change.Restored {
		return []Record{{Event: Restore, Slot: by, Generation: change.After.Current().String()}}
	}
	for _, slot := range change.After.Slots() {
		if old, err := change.Before.FindSlot(slot.Name); err != nil {
			records = append(records, Record{Event: AddSlot, Slot: slot.Name, By: by})
		} else if old.Fingerprint != slot.Fingerprint {
			records = append(records, Record{Event: ChangeSlot, Slot: slot.Name, By: by})
		}
	}
	for _, slot := range change.Before.Slots() {
		if _, err := change.After.FindSlot(slot.Name); err != nil {
			records = append(records, Record{Event: RemoveSlot, Slot: slot.Name, By: by})
		}
	}
	if current := change.After.Current(); current != change.Before.Current() {
		records = append(records, Record{Event: Rotate, Slot: by, Generation: current.String()})
	}
	left := change.After.Generations()
	for _, old := range change.Before.Generations() {
		if !slices.ContainsFunc(left, func(g keys.Generation) bool { return g.ID == old.ID }) {
			records = append(records, Record{Event: Prune, Slot: by, Generation: old.ID.String()})
		}
	}
	return records
}

// reason takes nothing from the error's text, which may quote a key command's
// output, or a passphrase that was typed in place of a file's name.
func reason(err error) string {
	switch {
	case err == nil:
		return ""
	case errors.Is(err, keys.ErrWrongSecret):
		return "wrong secret"
	case errors.Is(err, vault.ErrRefused):
		return "credential refused"
	case errors.Is(err, keys.ErrDamaged):
		return "damaged keyring"
	case errors.Is(err, context.DeadlineExceeded):
		return "timed out"
	case failure.CodeOf(err) == failure.Usage:
		return "wrong usage"
	}
	return "error"
}

func (l Log) add(volume keys.ID, cause error, records ...Record) {
	if l.Command == "" {
		return
	}
	actor := whoAmI()
	var lines []byte
	var syslogErr error
	for _, r := range records {
		r.Time, r.Volume, r.Store, r.Command, r.Actor = now(), volume, clip(l.Store), l.Command, actor
		r.OK, r.Reason = cause == nil, reason(cause)
		line, err := r.encode()
		if err != nil {
			l.warn("the key log", err)
			return
		}
		if l.Logger != nil {
			l.Logger.Info("key log", "event", r.Event, "ok", r.OK, "reason", r.Reason, "volume", r.Volume,
				"store", r.Store, "slot", r.Slot, "user", cmp.Or(r.LoginUser, r.User))
		}
		// After one timeout, the next record would only wait as long again.
		if syslogErr == nil {
			syslogErr = toSyslog(line, r.OK)
		}
		lines = append(lines, line...)
	}
	l.warn("syslog", syslogErr)
	if !l.ReadOnly && l.Store != "" {
		l.warn("the store's key log", toStore(l.Store, lines))
	}
}

func (l Log) warn(where string, err error) {
	switch {
	case err == nil:
	case l.Warn != nil:
		l.Warn(fmt.Sprintf("this use of a key is not recorded in %s: %v", where, err))
	case l.Logger != nil:
		l.Logger.Warn("a use of a key is not recorded in "+where, "error", err)
	}
}

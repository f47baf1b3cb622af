package flock

import (
	"context"
	"errors"
	"os"
	"testing"
	"time"
)

func TestWait(t *testing.T) {
	dir := t.TempDir()
	open := func() *os.File {
		f, err := os.Open(dir)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = f.Close() })
		return f
	}
	holder, waiter := open(), open()
	ended, cancel := context.WithCancel(t.Context())
	cancel()

	if err := Wait(ended, holder, 0); err != nil {
		t.Fatalf("a free lock, with no time to wait: %v", err)
	}
	if err := Wait(t.Context(), waiter, 2*pollInterval); !errors.Is(err, ErrHeld) {
		t.Errorf("a held lock, after the timeout: %v", err)
	}
	if err := Wait(ended, waiter, time.Hour); !errors.Is(err, ErrHeld) {
		t.Errorf("a held lock, with an ended context: %v", err)
	}
	time.AfterFunc(2*pollInterval, func() { _ = holder.Close() })
	if err := Wait(t.Context(), waiter, time.Hour); err != nil {
		t.Errorf("a lock that is released during the wait: %v", err)
	}
}

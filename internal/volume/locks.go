package volume

import (
	"context"
	"sync"
)

// nameLocks has a lock for each name. The zero value is ready for use.
type nameLocks struct {
	mu   sync.Mutex
	held map[string]chan struct{} // each is closed on release
}

// lock waits for the lock of name, or until ctx ends.
func (l *nameLocks) lock(ctx context.Context, name string) (unlock func(), err error) {
	for {
		unlock, released := l.try(name)
		if unlock != nil {
			return unlock, nil
		}
		select {
		case <-released:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// try takes the lock of name. If it is held, unlock is nil and released closes when it is free.
func (l *nameLocks) try(name string) (unlock func(), released <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if holder, ok := l.held[name]; ok {
		return nil, holder
	}
	if l.held == nil {
		l.held = map[string]chan struct{}{}
	}
	done := make(chan struct{})
	l.held[name] = done
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.held, name)
		close(done)
	}, nil
}

// Package failure attaches an exit code and a hint to an error, so that the
// package that knows the cause can say what to do next. Both survive wrapping
// with %w; where several are attached, the outermost wins. It prints nothing,
// and imports nothing of tdefs.
//
//	return failure.New(failure.Busy, "%s is in use", dir).WithHint("unmount it first")
package failure

import (
	"errors"
	"fmt"
)

// Code is a process exit code. Scripts depend on the values.
type Code int

// The exit codes of tdefs.
const (
	Failed      Code = 1 // anything without a code of its own
	Usage       Code = 2 // a wrong flag or argument
	WrongSecret Code = 3 // the secret opens no slot
	Busy        Code = 4 // the store or the mount is in use
	Damage      Code = 5 // damage or a leak was found
	Refused     Code = 6 // a key service refused the credential of a systemd unit's mount
)

// Error is an error with an exit code, a hint, or both.
type Error struct {
	err  error
	code Code
	hint string
}

// New returns an error with an exit code, formatted as by fmt.Errorf.
func New(code Code, format string, args ...any) *Error {
	return &Error{err: fmt.Errorf(format, args...), code: code}
}

// WithHint returns a copy of e with a hint, formatted as by fmt.Sprintf.
func (e *Error) WithHint(format string, args ...any) *Error {
	return &Error{err: e.err, code: e.code, hint: fmt.Sprintf(format, args...)}
}

// Error returns the message, without the hint.
func (e *Error) Error() string { return e.err.Error() }

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.err }

// WithCode gives err an exit code. It returns nil if err is nil.
func WithCode(err error, code Code) error {
	if err == nil {
		return nil
	}
	return &Error{err: err, code: code}
}

// WithHint gives err a hint and keeps its code. It returns nil if err is nil.
func WithHint(err error, format string, args ...any) error {
	if err == nil {
		return nil
	}
	return &Error{err: err, hint: fmt.Sprintf(format, args...)}
}

// CodeOf returns the exit code for err: 0 for nil, and Failed if it has none.
func CodeOf(err error) Code {
	if err == nil {
		return 0
	}
	for e := (*Error)(nil); errors.As(err, &e); err = e.err {
		if e.code != 0 {
			return e.code
		}
	}
	return Failed
}

// HintOf returns the hint attached to err, or "".
func HintOf(err error) string {
	for e := (*Error)(nil); errors.As(err, &e); err = e.err {
		if e.hint != "" {
			return e.hint
		}
	}
	return ""
}

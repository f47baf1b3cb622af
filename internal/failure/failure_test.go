package failure

import (
	"errors"
	"fmt"
	"io"
	"testing"
)

func TestCodeAndHintSurviveWrapping(t *testing.T) {
	busy := New(Busy, "locked: %w", io.EOF).WithHint("wait")
	for name, c := range map[string]struct {
		err  error
		code Code
		hint string
	}{
		"nil":        {WithHint(WithCode(nil, Busy), "wait"), 0, ""},
		"plain":      {io.EOF, Failed, ""},
		"wrapped":    {fmt.Errorf("mount: %w", busy), Busy, "wait"},
		"joined":     {errors.Join(io.EOF, busy), Busy, "wait"},
		"outer hint": {WithHint(busy, "retry"), Busy, "retry"},
		"outer code": {WithCode(busy, Damage), Damage, "wait"},
	} {
		if code, hint := CodeOf(c.err), HintOf(c.err); code != c.code || hint != c.hint {
			t.Errorf("%s: got %d %q, want %d %q", name, code, hint, c.code, c.hint)
		}
		if c.err != nil && !errors.Is(c.err, io.EOF) {
			t.Errorf("%s: the cause is lost", name)
		}
	}
}

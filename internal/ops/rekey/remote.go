package rekey

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/tdefs/tdefs/internal/daemon/control"
	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/keys"
)

const (
	maxKeysRequest = 1 << 20
	// maxFruitlessServers is how many in a row may end before a re-key has finished a file.
	maxFruitlessServers = 20
	// stalledClient is how long a suspended command may leave its progress unread.
	stalledClient = 10 * time.Second
)

// An event is one line of the answer to a re-key. The last has the result.
type event struct {
	Progress Progress        `json:"progress"`
	Result   *Result         `json:"result,omitempty"`
	Failure  control.Failure `json:"failure"`
}

// Register serves the engine on a daemon's control socket.
func (e *Engine) Register(mux *http.ServeMux) {
	mux.HandleFunc("GET /keys", func(w http.ResponseWriter, _ *http.Request) {
		control.WriteJSON(w, e.Tree.Keys().Current())
	})
	mux.HandleFunc("PUT /keys", func(w http.ResponseWriter, r *http.Request) {
		var request keysRequest
		var set *keys.Set
		err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxKeysRequest)).Decode(&request)
		if err == nil {
			set, err = request.open(e.Tree.Keys())
		}
		if err == nil {
			err = e.Adopt(r.Context(), set, request.Pruned)
		}
		answer(w, struct{}{}, err)
	})
	mux.HandleFunc("GET /rekey/ready", func(w http.ResponseWriter, r *http.Request) {
		answer(w, struct{}{}, e.Ready(r.Context()))
	})
	mux.HandleFunc("GET /usage", func(w http.ResponseWriter, r *http.Request) {
		usage, err := e.Usage(r.Context())
		answer(w, usage, err)
	})
	mux.HandleFunc("POST /rekey", e.serveRekey)
}

func answer[Answer Usage | struct{}](w http.ResponseWriter, a Answer, err error) {
	if err != nil {
		control.WriteError(w, err)
		return
	}
	control.WriteJSON(w, a)
}

// serveRekey runs a re-key for as long as the client stays.
func (e *Engine) serveRekey(w http.ResponseWriter, r *http.Request) {
	rate, err := strconv.ParseInt(r.URL.Query().Get("rate"), 10, 64)
	if err != nil {
		control.WriteError(w, err)
		return
	}
	ctx, cancel := context.WithCancelCause(r.Context())
	defer cancel(nil)
	stream := http.NewResponseController(w)
	send := func(ev event) {
		err := errors.Join(stream.SetWriteDeadline(time.Now().Add(stalledClient)), json.NewEncoder(w).Encode(ev), stream.Flush())
		if err != nil {
			cancel(err)
		}
	}
	result, err := e.Rekey(ctx, rate, func(p Progress) { send(event{Progress: p}) })
	send(event{Result: &result, Failure: control.FailureOf(err)})
}

// remote is the Engine of a daemon.
type remote struct{ client *control.Client }

func (r remote) Adopt(ctx context.Context, set *keys.Set, pruned []keys.ID) error {
	shared, err := control.Get[keys.ID](ctx, r.client, "/keys")
	if err != nil {
		return err
	}
	sealed, err := sealKeys(set, shared)
	if err != nil {
		return err
	}
	request, err := json.Marshal(keysRequest{Under: shared, Set: sealed, Pruned: pruned})
	if err != nil {
		return err
	}
	body, err := r.client.Do(ctx, http.MethodPut, "/keys", bytes.NewReader(request))
	if err != nil {
		return err
	}
	return body.Close()
}

func (r remote) Ready(ctx context.Context) error {
	_, err := control.Get[struct{}](ctx, r.client, "/rekey/ready")
	return err
}

func (r remote) Usage(ctx context.Context) (Usage, error) {
	return control.Get[Usage](ctx, r.client, "/usage")
}

// Rekey asks each new server of the mount to go on, as long as they make headway.
func (r remote) Rekey(ctx context.Context, rate int64, report func(Progress)) (Result, error) {
	mount, err := control.Get[control.Status](ctx, r.client, "/status")
	if err != nil {
		return Result{}, err
	}
	var earlier Progress
	for fruitless := 0; fruitless < maxFruitlessServers; fruitless++ {
		var last Progress
		result, err := r.rekeyOnce(ctx, rate, func(p Progress) {
			last = p
			p.Files, p.TotalFiles = p.Files+earlier.Files, p.TotalFiles+earlier.Files
			p.Bytes, p.TotalBytes = p.Bytes+earlier.Bytes, p.TotalBytes+earlier.Bytes
			report(p)
		})
		if !control.IsHangUp(err) {
			result.Files, result.Bytes = result.Files+earlier.Files, result.Bytes+earlier.Bytes
			return result, err
		}
		if now, err := control.Get[control.Status](ctx, r.client, "/status"); err != nil || !now.Started.Equal(mount.Started) {
			break
		}
		earlier.Files, earlier.Bytes = earlier.Files+last.Files, earlier.Bytes+last.Bytes
		if last.Files > 0 {
			fruitless = -1
		}
	}
	return Result{}, failure.New(failure.Failed, "the daemon ended before the re-key did").WithHint(hintContinue)
}

func (r remote) rekeyOnce(ctx context.Context, rate int64, report func(Progress)) (Result, error) {
	body, err := r.client.Do(ctx, http.MethodPost, fmt.Sprintf("/rekey?rate=%d", rate), nil)
	if err != nil {
		return Result{}, err
	}
	defer body.Close() //nolint:errcheck // only read
	for events := json.NewDecoder(body); ; {
		var ev event
		switch err := events.Decode(&ev); {
		case ctx.Err() != nil:
			return Result{}, context.Cause(ctx)
		case err != nil:
			return Result{}, failure.WithHint(fmt.Errorf("lost the daemon: %w", err), hintContinue)
		case ev.Result != nil:
			return *ev.Result, ev.Failure.Err()
		}
		report(ev.Progress)
	}
}

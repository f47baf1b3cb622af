package docker

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/volume"
)

const (
	contentType = "application/vnd.docker.plugins.v1.2+json"
	// maxRequest is the size limit of a request's body, in bytes.
	maxRequest = 64 << 10
)

// request is the union of the protocol's requests. Unknown fields are ignored,
// since a later engine may send more.
type request struct {
	Name string
	ID   string
	Opts map[string]string
}

// response is the union of the protocol's responses.
type response struct {
	Implements   []string      `json:",omitzero"`
	Capabilities capabilities  `json:",omitzero"`
	Mountpoint   string        `json:",omitzero"`
	Volume       description   `json:",omitzero"`
	Volumes      []description `json:",omitzero"`
	Err          string
}

type capabilities struct {
	Scope string
}

// call answers one kind of request.
type call func(context.Context, request) (response, error)

func (p *Plugin) handler() http.Handler {
	calls := map[string]call{
		"/Plugin.Activate": func(context.Context, request) (response, error) {
			return response{Implements: []string{"VolumeDriver"}}, nil
		},
		"/VolumeDriver.Capabilities": func(context.Context, request) (response, error) {
			return response{Capabilities: capabilities{Scope: "local"}}, nil
		},
		"/VolumeDriver.List": func(context.Context, request) (response, error) {
			volumes, err := p.list()
			return response{Volumes: volumes}, err
		},
		"/VolumeDriver.Get": p.reading(func(_ context.Context, v *dockerVolume, _ request) (response, error) {
			d, err := v.describe()
			return response{Volume: d}, err
		}),
		"/VolumeDriver.Path": p.reading(func(_ context.Context, v *dockerVolume, _ request) (response, error) {
			d, err := v.describe()
			return response{Mountpoint: d.Mountpoint}, err
		}),
		"/VolumeDriver.Create": p.changing(func(ctx context.Context, v *dockerVolume, r request) (response, error) {
			return response{}, v.create(ctx, r.Opts)
		}),
		"/VolumeDriver.Remove": p.changing(func(ctx context.Context, v *dockerVolume, _ request) (response, error) {
			return response{}, v.Remove(ctx)
		}),
		"/VolumeDriver.Mount": p.changing(func(ctx context.Context, v *dockerVolume, r request) (response, error) {
			return response{Mountpoint: v.Point}, v.acquire(ctx, r.ID, callerOf(ctx))
		}),
		"/VolumeDriver.Unmount": p.changing(func(ctx context.Context, v *dockerVolume, r request) (response, error) {
			return response{}, v.release(ctx, r.ID)
		}),
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answer, ok := calls[r.URL.Path]
		switch {
		case !ok:
			reply(w, http.StatusNotFound, response{Err: "no such call in the volume plugin protocol"})
		case r.Method != http.MethodPost:
			w.Header().Set("Allow", http.MethodPost)
			reply(w, http.StatusMethodNotAllowed, response{Err: "the volume plugin protocol takes only POST"})
		default:
			p.respond(w, r, answer)
		}
	})
}

// volumeCall answers a request that names a volume.
type volumeCall func(context.Context, *dockerVolume, request) (response, error)

// reading takes no lock, so that a slow key service holds up no query.
func (p *Plugin) reading(answer volumeCall) call {
	return func(ctx context.Context, r request) (response, error) {
		v, err := p.volumes.Volume(r.Name)
		if err != nil {
			return response{}, err
		}
		return answer(ctx, &dockerVolume{v, p}, r)
	}
}

// changing runs one call at a time for each volume.
func (p *Plugin) changing(answer volumeCall) call {
	return p.reading(func(ctx context.Context, v *dockerVolume, r request) (response, error) {
		unlock, err := v.Lock(ctx)
		if err != nil {
			return response{}, err
		}
		defer unlock()
		return answer(ctx, v, r)
	})
}

func (p *Plugin) respond(w http.ResponseWriter, r *http.Request, answer call) {
	var resp response
	req, err := decode(http.MaxBytesReader(w, r.Body, maxRequest))
	if err == nil {
		resp, err = answer(r.Context(), req)
	}
	if err == nil {
		reply(w, http.StatusOK, resp)
		return
	}
	// The engine looks up every new name in every plugin, so that is no news.
	if !errors.Is(err, volume.ErrNotExist) {
		p.Logger.Warn("request failed", "call", r.URL.Path, "error", err)
	}
	message := err.Error()
	if hint := failure.HintOf(err); hint != "" {
		message += " (hint: " + hint + ")"
	}
	// Podman notices a failure only by its status.
	reply(w, http.StatusInternalServerError, response{Err: message})
}

// decode reads a request. Calls without arguments may have no body.
func decode(body io.Reader) (request, error) {
	var r request
	data, err := io.ReadAll(body)
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return r, fmt.Errorf("the request is larger than the limit of %d bytes", maxRequest)
	}
	if err != nil {
		return r, fmt.Errorf("read the request: %w", err)
	}
	if data = bytes.TrimSpace(data); len(data) == 0 {
		return r, nil
	}
	if err := json.Unmarshal(data, &r); err != nil {
		return r, fmt.Errorf("malformed JSON in the request: %w", err)
	}
	return r, nil
}

func reply(w http.ResponseWriter, status int, resp response) {
	w.Header().Set("Content-Type", contentType)
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(resp) // Only a caller that has gone makes this fail.
}

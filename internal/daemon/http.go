package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/tdefs/tdefs/internal/control"
	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/metrics"
)

// controlRoutes lists what the control socket answers.
func (d *daemon) controlRoutes() *http.ServeMux {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /status", d.handleStatus)
	mux.HandleFunc("GET /wait", d.handleWait)
	return mux
}

// job wraps a handler that uses the store. Its request is cancelled when the
// mount ends, and the store stays locked until it has returned.
func (d *daemon) job(handle http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if !d.jobs.TryRLock() {
			control.WriteError(w, failure.New(failure.Busy, "the store is being unmounted").WithHint("try again"))
			return
		}
		defer d.jobs.RUnlock()
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		go func() {
			select {
			case <-d.unmounted:
				cancel()
			case <-ctx.Done():
			}
		}()
		handle(w, r.WithContext(ctx))
	}
}

func (d *daemon) handleStatus(w http.ResponseWriter, _ *http.Request) {
	status := d.status
	status.Generation = d.keys.Load().Current()
	select {
	case <-d.unmounted:
		status.Closing = true
	default:
	}
	control.WriteJSON(w, status)
}

// handleWait sends its header at once, so that the client knows that it will
// hear of the end, and its body when the store is unlocked.
func (d *daemon) handleWait(w http.ResponseWriter, r *http.Request) {
	if http.NewResponseController(w).Flush() != nil {
		return
	}
	select {
	case <-d.closed:
		control.WriteJSON(w, control.FailureOf(d.result))
	case <-r.Context().Done():
	}
}

func (d *daemon) listenForMetrics() (err error) {
	if d.metricsSocket, err = net.Listen("tcp", d.config.Metrics); err != nil {
		return failure.WithHint(fmt.Errorf("cannot serve metrics: %w", err), "give --metrics a free port on an address of this host")
	}
	d.status.Metrics = d.metricsSocket.Addr().String()
	d.metrics = &metrics.Registry{Info: metrics.Info{
		Version: d.config.Version, Volume: d.keys.Load().Volume().String(), Cipher: d.status.Cipher.String(),
		Store: d.store.Path(), MountPoint: d.status.MountPoint, Started: d.status.Started,
	}}
	return nil
}

func (d *daemon) serveHTTP() {
	d.controlServer.Handler = d.controlRoutes()
	go d.serveOn(&d.controlServer, d.controlSocket)
	if d.metricsSocket == nil {
		return
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", d.metrics)
	mux.HandleFunc("GET /health", d.handleHealth)
	// Anyone may connect, and must not use up the descriptors that files need.
	d.metricsServer = http.Server{
		Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: 3 * healthTimeout, MaxHeaderBytes: 8 << 10,
		ConnState: limitConnections(maxMetricsConnections),
	}
	go d.serveOn(&d.metricsServer, d.metricsSocket)
}

func (d *daemon) serveOn(server *http.Server, socket net.Listener) {
	if err := server.Serve(socket); !errors.Is(err, http.ErrServerClosed) && !errors.Is(err, net.ErrClosed) {
		d.log.Error("stopped listening", "address", socket.Addr().String(), "error", err)
	}
}

const maxMetricsConnections = 64

// limitConnections returns a ConnState hook that hangs up past a limit.
func limitConnections(limit int64) func(net.Conn, http.ConnState) {
	var open atomic.Int64
	return func(conn net.Conn, state http.ConnState) {
		switch {
		case state == http.StateNew && open.Add(1) > limit:
			_ = conn.Close()
		case state == http.StateClosed:
			open.Add(-1)
		}
	}
}

// stopControl gives those who wait the time to get their answer.
func (d *daemon) stopControl() {
	ctx, cancel := context.WithTimeout(context.Background(), answerPatience)
	defer cancel()
	_ = d.controlServer.Shutdown(ctx) // the listener is closed already
}

package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/tdefs/tdefs/internal/daemon/attest"
	"github.com/tdefs/tdefs/internal/daemon/control"
	"github.com/tdefs/tdefs/internal/daemon/metrics"
	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/ops/rekey"
)

// controlRoutes lists what the control socket answers.
func (d *daemon) controlRoutes() *http.ServeMux {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /status", d.handleStatus)
	mux.HandleFunc("GET /keyring", d.handleKeyring)
	mux.HandleFunc("GET /wait", d.handleWait)
	mux.Handle("POST "+attest.Path, attest.Handler(d.server.Tree().Keys))
	d.rekey.Register(mux)
	return mux
}

func (d *daemon) handleStatus(w http.ResponseWriter, _ *http.Request) {
	status := d.status
	status.KeyringAlarm = d.keyring.Refresh()
	status.Generation = d.server.Tree().Keys().Current()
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
		Version: d.config.Version, Volume: d.firstKeys.Volume().String(), Cipher: d.status.Cipher.String(),
		Store: d.store.Path(), MountPoint: d.status.MountPoint, Started: d.status.Started,
	}}
	return nil
}

func (d *daemon) serveHTTP() {
	d.rekey = &rekey.Engine{
		Store: d.store, Tree: d.server.Tree(), Log: d.log,
		Keyring: d.status.Keyring, Keep: d.keyring.Keep, Mounted: true, ReadOnly: d.config.ReadOnly,
	}
	d.controlServer.Handler = d.controlRoutes()
	go d.serveOn(&d.controlServer, d.controlSocket)
	if d.metricsSocket == nil {
		return
	}
	d.metrics.Rekey = func() metrics.Rekey { return metrics.Rekey(d.rekey.Progress()) }
	d.metrics.Volume = d.volumeGauges()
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
	ctx, cancel := context.WithTimeout(context.Background(), control.AnswerTimeout)
	defer cancel()
	_ = d.controlServer.Shutdown(ctx) // the listener is closed already
}

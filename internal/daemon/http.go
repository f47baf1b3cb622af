package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tdefs/tdefs/internal/daemon/attest"
	"github.com/tdefs/tdefs/internal/daemon/control"
	"github.com/tdefs/tdefs/internal/daemon/metrics"
	"github.com/tdefs/tdefs/internal/failure"
)

// controlRoutes lists what the control socket answers.
func (d *daemon) controlRoutes() *http.ServeMux {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /status", d.handleStatus)
	mux.HandleFunc("GET /keyring", d.handleKeyring)
	mux.HandleFunc("POST "+control.ReloadPath, d.handleReload)
	mux.HandleFunc("GET /wait", d.handleWait)
	mux.Handle("POST "+attest.Path, attest.Handler(d.server.Tree().Keys))
	d.rekey.Register(mux)
	return mux
}

// currentStatus adds what changes during a server's life.
func (d *daemon) currentStatus() control.Status {
	status := d.status
	status.KeeperPID, status.Restarts = d.link.KeeperPID(), d.link.Restarts()
	status.Generation = d.server.Tree().Keys().Current()
	status.Preload, status.Stats = d.config.Preload, d.server.Leases().Stats()
	return status
}

func (d *daemon) handleStatus(w http.ResponseWriter, _ *http.Request) {
	status := d.currentStatus()
	status.KeyringAlarm = d.keyring.Refresh()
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

// controlServer answers on the control socket. The keeper holds that open, so a
// command that comes between two servers waits for the second.
type controlServer struct {
	mu     sync.Mutex // guards the fields below, which are nil until serveControl
	server *http.Server
	socket net.Listener
}

func (d *daemon) serveControl() {
	socket, err := d.keptListener(keptControl)
	if err != nil {
		d.log.Error("cannot listen on the control socket", "error", err)
		return
	}
	c := &d.control
	c.mu.Lock()
	defer c.mu.Unlock()
	c.server, c.socket = &http.Server{Handler: d.controlRoutes()}, control.OwnerOnly(socket)
	go d.serveOn(c.server, c.socket)
}

func (c *controlServer) current() (*http.Server, net.Listener) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.server, c.socket
}

func (c *controlServer) stopListening() {
	if _, socket := c.current(); socket != nil {
		_ = socket.Close() // it may be closed already
	}
}

// hangUp ends the commands under way, which then ask again.
func (c *controlServer) hangUp() {
	if server, _ := c.current(); server != nil {
		_ = server.Close() // the keeper has the socket
	}
}

// drain gives those who wait the time to get their answer.
func (c *controlServer) drain() {
	ctx, cancel := context.WithTimeout(context.Background(), control.AnswerTimeout)
	defer cancel()
	if server, _ := c.current(); server != nil {
		_ = server.Shutdown(ctx) // the listener is closed already
	}
}

func (d *daemon) keptListener(name string) (net.Listener, error) {
	file, err := d.link.File(name)
	if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // the listener has its own descriptor
	return net.FileListener(file)
}

func (d *daemon) listenForMetrics() error {
	if d.config.Metrics == "" {
		return nil
	}
	socket, err := net.Listen("tcp", d.config.Metrics)
	if err != nil {
		return failure.WithHint(fmt.Errorf("cannot serve metrics: %w", err), "give --metrics a free port on an address of this host")
	}
	defer socket.Close() //nolint:errcheck // the keeper has it
	d.status.Metrics = socket.Addr().String()
	return d.link.Keep(keptMetrics, socket.(*net.TCPListener))
}

func (d *daemon) newRegistry() *metrics.Registry {
	return &metrics.Registry{Info: metrics.Info{
		Version: d.config.Version, Volume: d.firstKeys.Volume().String(), Cipher: d.status.Cipher.String(),
		Store: d.store.Path(), MountPoint: d.status.MountPoint, Started: d.status.Started,
	}}
}

func (d *daemon) serveMetrics() {
	if d.metrics == nil {
		return
	}
	socket, err := d.keptListener(keptMetrics)
	if err != nil {
		d.log.Error("cannot serve metrics", "error", err)
		return
	}
	d.metrics.Restarts = func() metrics.Restarts {
		return metrics.Restarts{Crashes: d.link.Restarts(), Reloads: d.status.Reloads, UncleanStart: d.status.UncleanStart}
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
	go d.serveOn(&d.metricsServer, socket)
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

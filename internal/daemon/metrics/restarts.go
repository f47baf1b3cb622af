package metrics

// Restarts says how often a mount's processes were replaced. Unlike the counts of
// requests, these go on from one server to the next.
type Restarts struct {
	Crashes, Reloads int
	UncleanStart     bool
}

func (r *Registry) printRestarts(p *page) {
	if r.Restarts == nil {
		return
	}
	restarts := r.Restarts()
	var unclean int64
	if restarts.UncleanStart {
		unclean = 1
	}
	p.single("tdefs_restarts_total", "counter", "Servers and keepers that died and were replaced.", int64(restarts.Crashes))
	p.single("tdefs_reloads_total", "counter", "Reloads that succeeded.", int64(restarts.Reloads))
	p.single("tdefs_unclean_start", "gauge", "Whether the store's last mount ended without an unmount.", unclean)
}

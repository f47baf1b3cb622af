package metrics

import (
	"fmt"

	"github.com/tdefs/tdefs/internal/lease"
)

func printDirect(p *page, s lease.Stats) {
	p.single("tdefs_leases", "gauge", "Open files that have a lease.", s.Leases)
	p.single("tdefs_direct_read_bytes_total", "counter", "Bytes that holders of leases have read themselves.", s.DirectRead)
	p.single("tdefs_direct_written_bytes_total", "counter", "Bytes that holders of leases have written themselves.", s.DirectWritten)
	p.single("tdefs_direct_syncs_total", "counter", "Syncs that holders of leases have made themselves.", s.DirectSyncs)
	p.family("tdefs_direct_share", "gauge", "Share of the bytes since the server started that went by the direct path.")
	fmt.Fprintln(p, "tdefs_direct_share", s.DirectShare)
}

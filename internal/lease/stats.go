package lease

// Stats is how a mount's I/O has gone since its server started. Holders count their own calls.
type Stats struct {
	// Leases is the number of open files that have one.
	Leases        int64 `json:"leases"`
	DirectReads   int64 `json:"direct_reads"`
	DirectWrites  int64 `json:"direct_writes"`
	DirectSyncs   int64 `json:"direct_syncs"`
	DirectRead    int64 `json:"direct_read_bytes"`
	DirectWritten int64 `json:"direct_written_bytes"`
	// DirectShare is the part of all bytes, from 0 to 1, that did not go through the mount.
	DirectShare float64 `json:"direct_share"`
}

// Stats returns zeros for a nil Table.
func (t *Table) Stats() (s Stats) {
	if t == nil {
		return s
	}
	s.Leases = t.leases.Load()
	for i := range t.counters.state {
		shard := &t.counters.state[i]
		s.DirectReads += shard.reads.Load()
		s.DirectWrites += shard.writes.Load()
		s.DirectSyncs += shard.syncs.Load()
		s.DirectRead += shard.bytesRead.Load()
		s.DirectWritten += shard.bytesWritten.Load()
	}
	if direct := float64(s.DirectRead) + float64(s.DirectWritten); direct > 0 {
		s.DirectShare = direct / (direct + float64(t.mountBytes.Load()))
	}
	return s
}

// Carried counts bytes that were read or written through the mount.
func (h *Handle) Carried(bytes int) {
	if h != nil {
		h.file.table.mountBytes.Add(int64(bytes))
	}
}

package loopfs

// FailWrites makes the device refuse all I/O but that of its first block, or accept it again.
func (f *FS) FailWrites(fail bool) error {
	if fail {
		return f.limitDevice(4096)
	}
	return f.limitDevice(0)
}

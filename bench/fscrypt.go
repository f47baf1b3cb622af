package main

import (
	"fmt"
	"os"
	"path/filepath"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/dev/loopfs"
)

// mountLoop moves the site onto an ext4 image of its own.
func (l *lab) mountLoop(s *site, encrypted bool, end *cleanups) error {
	if err := loopfs.Available(loopfs.Ext4); err != nil {
		return fmt.Errorf("loop images need root: %w", err)
	}
	fs, err := loopfs.New(s.home, loopfs.Ext4, l.imageSize(), append([]string{"-O", "encrypt"}, eagerExt4...)...)
	if err != nil {
		return err
	}
	end.add(fs.Close)
	s.dir = filepath.Join(fs.Dir, "files")
	if err := os.Mkdir(s.dir, 0o755); err != nil || !encrypted {
		return err
	}
	return withFile(s.dir, encryptDirectory)
}

// encryptDirectory gives an empty directory a v2 fscrypt policy with
// AES-256-XTS, under a random key that lasts until the image is unmounted.
func encryptDirectory(dir *os.File) error {
	var key struct {
		unix.FscryptAddKeyArg
		raw [unix.FSCRYPT_MAX_KEY_SIZE]byte
	}
	key.Key_spec.Type = unix.FSCRYPT_KEY_SPEC_TYPE_IDENTIFIER
	key.Raw_size = uint32(copy(key.raw[:], randomBytes(len(key.raw))))
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, dir.Fd(), unix.FS_IOC_ADD_ENCRYPTION_KEY, uintptr(unsafe.Pointer(&key))); errno != 0 {
		return fmt.Errorf("add an fscrypt key: %w", errno)
	}
	policy := unix.FscryptPolicyV2{
		Version:                   unix.FSCRYPT_POLICY_V2,
		Contents_encryption_mode:  unix.FSCRYPT_MODE_AES_256_XTS,
		Filenames_encryption_mode: unix.FSCRYPT_MODE_AES_256_CTS,
		Flags:                     unix.FSCRYPT_POLICY_FLAGS_PAD_32,
	}
	copy(policy.Master_key_identifier[:], key.Key_spec.U[:])
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, dir.Fd(), unix.FS_IOC_SET_ENCRYPTION_POLICY, uintptr(unsafe.Pointer(&policy))); errno != 0 {
		return fmt.Errorf("set an fscrypt policy: %w", errno)
	}
	return nil
}

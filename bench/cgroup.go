package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const cgroupRoot = "/sys/fs/cgroup"

var ownMemoryGroupV1 = regexp.MustCompile(`(?m)^\d+:memory:(.*)$`)

// limitMemory makes a control group, in which the processes that join it and
// their later children share limit bytes, page cache included. The processes
// must have ended by the time that end removes the group.
func limitMemory(limit int64, end *cleanups) (join func(pid int) error, err error) {
	own, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	// Version 2 allows no limited group beneath one that holds processes.
	parent, setting := cgroupRoot, "memory.max"
	if match := ownMemoryGroupV1.FindSubmatch(own); match != nil {
		parent, setting = filepath.Join(cgroupRoot, "memory", string(match[1])), "memory.limit_in_bytes"
	}
	group, err := os.MkdirTemp(parent, "tdefs-bench-")
	if err != nil {
		return nil, fmt.Errorf("a memory limit needs root and the memory controller: %w", err)
	}
	end.add(func() error {
		for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
			if err := os.Remove(group); !errors.Is(err, syscall.EBUSY) || time.Now().After(deadline) {
				return err
			}
		}
	})
	write := func(name string, value int64) error {
		f, err := os.OpenFile(filepath.Join(group, name), os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		_, err = f.WriteString(strconv.FormatInt(value, 10))
		return errors.Join(err, f.Close())
	}
	return func(pid int) error { return write("cgroup.procs", int64(pid)) }, write(setting, limit)
}

// joinServer moves a running server and its background processes into a group.
func joinServer(db *database, join func(pid int) error) error {
	if err := join(db.Pid()); err != nil {
		return err
	}
	pids, err := db.SQL("SELECT pid FROM pg_stat_activity WHERE backend_type <> 'client backend'")
	if err != nil {
		return err
	}
	for field := range strings.FieldsSeq(pids) {
		pid, err := strconv.Atoi(field)
		if err == nil {
			err = join(pid)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

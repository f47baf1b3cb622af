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

var (
	ownMemoryGroupV1 = regexp.MustCompile(`(?m)^\d+:memory:(.*)$`)
	ownGroupV2       = regexp.MustCompile(`(?m)^0::(.*)$`)
)

// limitMemory makes a control group, in which the processes that join it and
// their later children share limit bytes, page cache included. When end runs,
// they return to this process's group.
func limitMemory(limit int64, end *cleanups) (join func(pid int) error, err error) {
	groups, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	// Version 2 allows no limited group beneath one that holds processes.
	own, parent, setting := cgroupRoot, cgroupRoot, "memory.max"
	if match := ownMemoryGroupV1.FindSubmatch(groups); match != nil {
		own = filepath.Join(cgroupRoot, "memory", string(match[1]))
		parent, setting = own, "memory.limit_in_bytes"
	} else if match := ownGroupV2.FindSubmatch(groups); match != nil {
		own = filepath.Join(cgroupRoot, string(match[1]))
	}
	group, err := os.MkdirTemp(parent, "tdefs-bench-")
	if err != nil {
		return nil, fmt.Errorf("a memory limit needs root and the memory controller: %w", err)
	}
	end.add(func() error { return dissolve(group, own) })
	join = func(pid int) error { return writeSetting(group, "cgroup.procs", strconv.Itoa(pid)) }
	return join, writeSetting(group, setting, strconv.FormatInt(limit, 10))
}

func writeSetting(group, name, value string) error {
	f, err := os.OpenFile(filepath.Join(group, name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	return errors.Join(err, f.Close())
}

// dissolve moves a group's processes to another, and removes it.
func dissolve(group, other string) error {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		pids, err := os.ReadFile(filepath.Join(group, "cgroup.procs"))
		if err != nil {
			return err
		}
		for pid := range strings.FieldsSeq(string(pids)) {
			_ = writeSetting(other, "cgroup.procs", pid) // it may have ended; if not, the removal fails
		}
		if err := os.Remove(group); !errors.Is(err, syscall.EBUSY) || time.Now().After(deadline) {
			return err
		}
	}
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

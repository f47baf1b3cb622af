//go:build guest

package packaging

import (
	"cmp"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// TestGuestSoak soaks for $TDEFS_GUEST_SOAK, or half an hour.
func TestGuestSoak(t *testing.T) {
	duration, err := time.ParseDuration(cmp.Or(os.Getenv("TDEFS_GUEST_SOAK"), "30m"))
	testenv.Must(t, err)
	newCluster(t).soak(duration)
}

// soak loads, kills and reloads both volumes, while writers and daemons have
// less memory than the files that they write. Write-back then depends on a
// daemon that is itself short of memory.
func (s server) soak(duration time.Duration) {
	s.t.Log(s.stepFor(duration+testenv.Timeout, "soak", fmt.Sprintf("seconds=%.0f", duration.Seconds())+`
		for volume in $VOLUME $VOLUME-wal; do systemctl set-property --runtime tdefs@$volume MemoryMax=64M; done
		start_load
		old=$(postmaster)
		scribble() {
			systemd-run -q -u load-$1 -p MemoryMax=48M bash -ec "while true; do fio --name=$1 --directory=$2 --ioengine=$3 --bs=$4 \
				--size=72M --rw=randwrite --verify=crc32c --verify_fatal=1 --verify_state_save=0 --thread --unlink=1 --minimal; done"
		}
		scribble written $MOUNT psync 64k
		scribble mapped $MOUNT-wal mmap 128k
		rounds=0 end=$((SECONDS + seconds))
		while [ $SECONDS -lt $end ]; do
			point=$MOUNT
			[ $((rounds / 3 % 2)) = 0 ] || point=$MOUNT-wal
			case $((rounds++ % 3)) in
			0) replace $point pid ;;
			1) replace $point keeper_pid ;;
			2) tdefs reload $point >&2 ;;
			esac
			load_goes_on
			is load-written ActiveState active
			is load-mapped ActiveState active
		done
		stop_load
		[ $(postmaster) = $old ]
		check_data
		echo "$rounds kills and reloads, $(commits) commits, $(journalctl -u load-written -u load-mapped | grep -c ';fio-') verified files"
		for volume in $VOLUME $VOLUME-wal; do
			echo "memory events of $volume:" $(cat /sys/fs/cgroup$(systemctl show --value --property ControlGroup tdefs@$volume)/memory.events)
		done`))
}

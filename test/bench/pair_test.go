//go:build bench

package bench

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/internal/agent/pair/drbd"
	"github.com/lunar-csi/lunar/test/lab"
	"github.com/lunar-csi/lunar/test/lab/rig"
)

const (
	onPair   = "pair"
	onSingle = "single"
	// pairRounds are more than the others', since the cluster's monitors take the processor now and then.
	pairRounds = 7
	// hideCacheScript makes disks look like those whose cache needs no flush.
	hideCacheScript = `for disk; do echo 'write through' >"/sys/block/$(basename "$(realpath "$disk")")/queue/write_cache"; done`
)

// BenchmarkPair compares a pair with a single agent that runs on its active host, and so on the same machine and kernel.
func BenchmarkPair(b *testing.B) {
	l, ctx := openLab(b), b.Context()
	pair := rig.NewPair(l)
	b.Cleanup(func() {
		for _, vm := range pair.VMs() {
			assert.NoError(b, vm.PowerOff(context.Background()))
		}
	})
	pair.Boot(b)
	pair.Form(b)
	active, standby := pair.Settle(b)

	// The rig puts its agents on the array's machine, and fio reports what that one does.
	realArray := l.Array
	l.Array = active
	b.Cleanup(func() { l.Array = realArray })
	const setSingleDisk = `dmsetup info single >/dev/null 2>&1 || dmsetup create single --notable
		dmsetup reload single --table "0 $1 $2"; dmsetup resume --nolockfs single`
	sectors := fmt.Sprint(rig.PairDiskMiB << 11)
	rig.Sh(b, active, setSingleDisk, sectors, "linear "+rig.PairDiskAt(1))
	single, err := rig.StartAgent(ctx, l, rig.AgentSpec{Name: onSingle, Port: 8471, Device: "/dev/mapper/single"})
	require.NoError(b, err)
	s := startDriver(b, l, pair.Config(), single.Config())
	s.dataDisk = lab.DataDisk

	var meters []meter
	for _, side := range []string{onPair, onSingle} {
		v := s.Create(b, rig.Claim{Block: true, SizeMiB: writtenMiB, Parameters: map[string]string{"array": side}})
		v.Mount(b, s.Node1)
		rig.Sh(b, s.Node1.VM, `dd if=/dev/zero of="$1" bs=1M count="$2" oflag=direct status=none`, v.Path(), fmt.Sprint(writtenMiB))
		work := job{path: v.Path(), pattern: "randwrite", depth: 32, sizeMiB: writtenMiB}
		meters = append(meters, meter{side, func() float64 { return s.fio(b, side, work).rate }})
	}
	for _, disk := range []struct {
		suffix    string
		delay     time.Duration
		hideCache bool
	}{{"", diskDelay, false}, {undelayed, 0, false}, {noCache, diskDelay, true}} {
		target := func(slot int) string {
			if disk.delay == 0 {
				return "linear " + rig.PairDiskAt(slot)
			}
			return fmt.Sprintf("delay %s %d %[1]s %[2]d %[1]s 0", rig.PairDiskAt(slot), disk.delay.Milliseconds())
		}
		require.NoError(b, errors.Join(rig.SetPairDisk(ctx, active, rig.PairDiskMiB, target(0)), rig.SetPairDisk(ctx, standby, rig.PairDiskMiB, target(0))))
		rig.Sh(b, active, setSingleDisk, sectors, target(1))
		if disk.hideCache {
			rig.Sh(b, active, hideCacheScript, lab.DataDisk, rig.PairDisk, drbd.Device, "/dev/mapper/single")
			rig.Sh(b, standby, hideCacheScript, lab.DataDisk, rig.PairDisk)
		}
		s.settle(b, s.Node1)
		figures["pair_write_vs_single"+disk.suffix] = over(measureInTurns(pairRounds, "writes/s", meters), onPair, onSingle)
		require.True(b, rig.Replication(ctx, active).InSync(), "each write must have gone to both hosts")
	}
}

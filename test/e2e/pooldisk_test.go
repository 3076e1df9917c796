//go:build lab && long

package e2e

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/test/lab"
	"github.com/lunar-csi/lunar/test/lab/rig"
)

// gateScript has a function gate, which prints the device that a volume is exported through.
const gateScript = `gate() { echo "/dev/$(dmsetup info -c --noheadings -o blkdevname "lunar_gate_file_$1")"; }
`

func TestInitRefusesBadDisksAndSurvivesKills(t *testing.T) {
	said := rig.Sh(t, suite.Lab.Array, `
		work=$(mktemp -d) && cd "$work"
		init() { array-agent init --config-dir "$work/etc" --state-dir "$work/state" --portal 192.0.2.10 --device "$@"; }
		refused() { ! init "$disk" 2>&1; }
		truncate -s 512M file
		disk=$(losetup --find --show --sector-size 4096 file); refused; losetup --detach "$disk"
		disk=$(losetup --find --show --partscan file)
		dmsetup create holder --table "0 8 linear $disk 0"; refused; dmsetup remove --retry holder
		echo , | sfdisk --quiet "$disk"; refused; sfdisk --quiet --delete "$disk"; refused
		mkfs.ext4 -q -F "$disk" 8M >/dev/null; mkdir mnt; mount "$disk" mnt; refused; umount mnt
		[[ ! -e etc && ! -e state ]]

		blkdiscard --force "$disk" 2>/dev/null
		for tenths in $(seq 2 3 200); do
			timeout --signal KILL "$((tenths / 10)).$((tenths % 10))" array-agent init --config-dir "$work/etc" \
				--state-dir "$work/state" --portal 192.0.2.10 --device "$disk" >/dev/null 2>&1 && break
		done 2>/dev/null
		pool=$(findmnt --noheadings --output TARGET "$disk")
		echo kept >"$pool/witness"; umount "$pool"; rm -r etc
		init "$disk" >/dev/null 2>&1
		echo "$(<"$pool/witness") after $((tenths / 3)) kills"
		umount "$pool"; xfs_repair -n "$disk" 2>/dev/null >/dev/null; losetup --detach "$disk"; rm -r "$work"`)
	t.Log("\n" + said)
	for _, cause := range []string{"sectors have 4096", "held by /dev/dm-", "partitioned", "signature of dos", "mounted at", `kept after [1-9]`} {
		assert.Regexp(t, cause, said)
	}
}

func TestXFSPoolsOutlastARenameAndFillingUp(t *testing.T) {
	suite.Begin(t)
	node, disk := suite.Node1, lab.SpareDisks[0]
	rig.Sh(t, suite.Lab.Array, `dmsetup create small --table "0 1048576 linear $1 0"`, disk)
	agent, onDisk := startPool(t, rig.AgentSpec{Name: "disk", Port: 8452, Device: "/dev/mapper/small"})
	t.Cleanup(func() { agent.Device = disk })
	image, inImage := startPool(t, rig.AgentSpec{Name: "image", Port: 8451, ImageMiB: 512})
	suite.UseArrays(t, agent.Config(), image.Config())

	hog := suite.Create(t, rig.Claim{Block: true, SizeMiB: 600, Parameters: onDisk})
	require.NoError(t, hog.Grant(node))
	assert.Regexp(t, "No space left", agent.Sh(t, `dd if=/dev/urandom of="$(bytes "$1")" bs=1M count=1 conv=notrunc status=none
		for step in 65536 1024 4; do
			while fallocate --offset "${taken:=1024}KiB" --length "${step}KiB" "$(bytes "$1")" 2>"$dir/error"; do taken=$((taken + step)); done
		done; cat "$dir/error"`, hog.Handle()))
	assert.Contains(t, agent.Sh(t, `array-agent status --config-dir "$dir/config"`), "PoolFull")
	require.NoError(t, hog.Revoke(node))
	require.NoError(t, agent.Backend(t, "").Delete(t.Context(), hog.Handle()))
	// XFS frees a removed file's blocks in the background.
	rig.Eventually(t, func() error {
		if status := agent.Sh(t, `array-agent status --config-dir "$dir/config"`); !strings.Contains(status, "No findings") {
			return fmt.Errorf("the status is %s", status)
		}
		return nil
	})

	volumes := []*rig.Volume{suite.Create(t, rig.Claim{Block: true, Parameters: onDisk}), suite.Create(t, rig.Claim{Block: true, Parameters: inImage})}
	for _, v := range volumes {
		v.Mount(t, node)
	}
	writer := node.StartWriter(t, volumes...)
	// A full host takes nothing from the image.
	image.Sh(t, `trap 'rm "$dir"/filler*; sync' EXIT; n=0
		for step in 1G 32M 1M; do while fallocate --length "$step" "$dir/filler$((++n))" 2>/dev/null; do :; done; done
		`+gateScript+`dd if=/dev/zero of="$(gate "$1")" bs=1M seek=16 count=32 oflag=direct status=none`, volumes[1].Handle())

	// The map does not come back, so the pool's disk has another name, and is larger.
	suite.RebootArray(t)
	require.NoError(t, agent.AwaitReady(t.Context()))
	require.NoError(t, image.AwaitReady(t.Context()))
	assert.Regexp(t, `The pool has \d+Gi.\n(?s:.*)XFS on `+disk+`(?s:.*)of [\d.]+Gi used`,
		agent.Sh(t, `array-agent grow --config-dir "$dir/config"; array-agent status --config-dir "$dir/config"`))
	writer.Stop(t)
}

func TestAPauseSparesOthersAndARevokeEndsIt(t *testing.T) {
	suite.Begin(t)
	node, disk := suite.Node1, lab.SpareDisks[1]
	const delay = `dmsetup reload slow --table "0 2097152 delay $1 0 0 $1 0 $2 $1 0 0"; dmsetup resume --nolockfs slow`
	rig.Sh(t, suite.Lab.Array, `modprobe dm-delay; dmsetup create slow --notable; `+delay, disk, "0")
	t.Cleanup(func() { rig.Sh(t, suite.Lab.Array, `dmsetup remove --retry slow`) })
	agent, class := startPool(t, rig.AgentSpec{Name: "slow", Port: 8453, Device: "/dev/mapper/slow"})
	claim := rig.Claim{Block: true, SizeMiB: 4, Parameters: class}

	// On a slow disk, each of these busy members adds a write of the log to the pause of the last.
	var members []*rig.Volume
	var handles []string
	for range 12 {
		v := suite.Create(t, claim)
		require.NoError(t, v.Grant(suite.Node2))
		members, handles = append(members, v), append(handles, v.Handle())
	}
	last, bystander := suite.Create(t, claim), suite.Create(t, claim)
	last.Mount(t, node)
	require.NoError(t, bystander.Grant(suite.Node2))
	agent.Sh(t, gateScript+`for handle; do
		(device=$(gate "$handle"); while [[ ! -e $dir/stop ]]; do dd if=/dev/zero of="$device" bs=4k count=8 oflag=direct; done) &>/dev/null &
		done`, handles...)
	t.Cleanup(func() {
		agent.Sh(t, delay+`; touch "$dir/stop"`, disk, "0")
	})
	node.StartWriter(t, last)
	rig.Sh(t, suite.Lab.Array, delay, disk, "400")

	refused := make(chan error, 1)
	go func() {
		_, err := snapshotGroup(t, "paused", append(members, last)...)
		refused <- err
	}()
	assert.Equal(t, "0", agent.Sh(t, gateScript+`member=$(gate "$1") other=$(gate "$2")
		while read -r paused <"/sys/block/${member#/dev/}/dm/suspended" && ((!paused)); do sleep 0.1; done
		cat "/sys/block/${other#/dev/}/dm/suspended"`, last.Handle(), bystander.Handle()))
	require.NoError(t, last.Revoke(node))
	require.ErrorContains(t, <-refused, "a revoke had to end the pause")
	assert.NotContains(t, agent.Sh(t, `dmsetup info`), "SUSPENDED")
}

// BenchmarkSnapshotPause gives the figure in docs/arrays/agent-pools.md.
func BenchmarkSnapshotPause(b *testing.B) {
	const extents = 32768
	disk := rig.NewSlicer(b, suite.Lab, lab.SpareDisks[0]).Slice(b, "disk", 2<<10)
	agent, class := startPool(b, rig.AgentSpec{Name: "disk", Port: 8452, Device: disk.Path})
	v := suite.Create(b, rig.Claim{Block: true, SizeMiB: extents * 8 / 1024, Parameters: class})
	agent.Sh(b, `dd if=/dev/zero of="$(bytes "$1")" bs=8M count=$(($2 / 1024)) oflag=direct conv=notrunc status=none
		seq -f 'fpunch %.0fk 4k' 0 8 $(($2 * 8 - 1)) | xfs_io "$(bytes "$1")" >/dev/null`, v.Handle(), strconv.Itoa(extents))
	v.Mount(b, suite.Node1)
	writer := suite.Node1.StartWriter(b, v)
	for b.Loop() {
		v.Snapshot(b)
	}
	writer.Stop(b)

	var longest time.Duration
	for text := range strings.FieldsSeq(agent.Sh(b, `sed -nE 's/.*Paused volumes.* took="([^"]*)".*/\1/p' "/var/log/lab/$1.log"`, agent.Daemon())) {
		pause, err := time.ParseDuration(text)
		require.NoError(b, err)
		longest = max(longest, pause)
	}
	b.ReportMetric(longest.Seconds(), "s-paused")
}

//go:build pair

package pair

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/test/lab"
	"github.com/lunar-csi/lunar/test/lab/rig"
)

const (
	writerMiB    = 256
	writerDaemon = "scatter"
	// A few writes at a time leave the emulated machines time to boot. No block is written twice, so that no later write can
	// mend a lost one. The writer waits for each batch, so that none pile up during a pause.
	writeScript = `cd /run/scatter; exec 3<>idle 4<>acks
		for ((block = 0; block < $3; block += 4)); do
			[[ ! -e stop ]] || break
			seq=($block $((block + 1)) $((block + 2)) $((block + 3))); printf '%s\n' "${seq[@]}"
			for _ in "${seq[@]}"; do read -r done <&4; echo "$done ${EPOCHREALTIME/./}" >>acknowledged; done
			read -rt 0.25 <&3 || true
		done | scatter write 4 "$1" "$2" >acks 2>errors
		touch ended`
)

// writer writes numbered blocks to a volume of its own on the first node, and never flushes.
type writer struct {
	t      *testing.T
	volume *rig.Volume
	// measured is how many acknowledgements the earlier pauses have looked at.
	measured int
}

func startWriter(t *testing.T) *writer {
	node := driver.Node1
	w := &writer{t: t, volume: driver.Create(t, rig.Claim{Block: true, SizeMiB: writerMiB})}
	w.volume.Mount(t, node)
	w.sh(`rm -rf /run/scatter; mkdir /run/scatter; cd /run/scatter; mkfifo idle acks; touch acknowledged errors`)
	argv := lab.Shell(writeScript, w.volume.Name, w.volume.Path(), strconv.Itoa(writerMiB<<8))
	require.NoError(t, node.StartDaemon(t.Context(), lab.Daemon{Name: writerDaemon, Argv: argv}))
	t.Cleanup(func() {
		w.sh(`touch /run/scatter/stop; pkill -x scatter || true`)
		require.NoError(t, node.RemoveDaemon(context.Background(), writerDaemon))
	})
	w.pause()
	return w
}

func (w *writer) sh(script string, args ...string) string {
	w.t.Helper()
	return rig.Sh(w.t, driver.Node1.VM, script, args...)
}

// count returns how many writes have been acknowledged. None may have failed.
func (w *writer) count() int {
	w.t.Helper()
	count, errors, _ := strings.Cut(w.sh(`cd /run/scatter; wc -l <acknowledged; cat errors`), "\n")
	require.Empty(w.t, errors, "the writer's errors")
	number, err := strconv.Atoi(count)
	require.NoError(w.t, err)
	return number
}

// pause waits for new writes, and returns the longest time between two acknowledgements since it was last called.
func (w *writer) pause() (longest time.Duration) {
	w.t.Helper()
	// More than those that may have been on their way back.
	const enough = 12
	before := w.count()
	rig.Eventually(w.t, func() error {
		time.Sleep(2 * time.Second)
		if now := w.count(); now < before+enough {
			return fmt.Errorf("the writer is stuck after %d writes", now)
		}
		return nil
	})
	var microseconds int64
	_, err := fmt.Sscan(w.sh(`awk -v from="$1" 'NR > from && NR > 1 && $2 - last > gap { gap = $2 - last } { last = $2 }
		END { printf "%d %.0f", NR, gap }' /run/scatter/acknowledged`, strconv.Itoa(w.measured)), &w.measured, &microseconds)
	require.NoError(w.t, err)
	return time.Duration(microseconds) * time.Microsecond
}

var pauses = map[string][]time.Duration{}

// notePause is pause, for the figures that the run ends with.
func (w *writer) notePause(event string) time.Duration {
	w.t.Helper()
	pause := w.pause().Round(100 * time.Millisecond)
	w.t.Logf("%s: writes paused for %s", event, pause)
	pauses[event] = append(pauses[event], pause)
	return pause
}

// requireNoPause allows for a busy lab, but not for a change of the cluster's members, which takes Corosync 8.8 s.
func (w *writer) requireNoPause(event string) {
	w.t.Helper()
	require.Less(w.t, w.notePause(event), 8*time.Second)
}

func printPauses() {
	for _, event := range slices.Sorted(maps.Keys(pauses)) {
		fmt.Printf("pause at %s: %s\n", event, pauses[event])
	}
}

// verify reads back every block that has been acknowledged, from whichever host is active.
func (w *writer) verify() {
	w.t.Helper()
	count := w.count()
	lost := w.sh(`head -n "$3" /run/scatter/acknowledged | cut -d' ' -f1 | scatter check "$1" "$2" | wc -l`,
		w.volume.Name, w.volume.Path(), strconv.Itoa(count))
	w.t.Logf("lost %s of %d acknowledged writes", lost, count)
	assert.Equal(w.t, "0", lost, "lost writes")
}

// finish ends a writer that must be getting on, and verifies all that it wrote.
func (w *writer) finish() {
	w.t.Helper()
	w.pause()
	w.sh(`cd /run/scatter; touch stop; until [[ -e ended || -s errors ]]; do sleep 0.2; done`)
	w.verify()
}

//go:build kubernetes

package quickstart

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/test/lab"
	"github.com/lunar-csi/lunar/test/lab/kube"
	"github.com/lunar-csi/lunar/test/lab/rig"
)

const (
	// The writer's reports go to the node's own disk, where they outlast containerd and the network.
	reportDir = "/var/log/writer"
	writerPod = `
apiVersion: v1
kind: Pod
metadata: {name: %s}
spec:
  nodeSelector: {kubernetes.io/hostname: %s}
  terminationGracePeriodSeconds: 1
  containers:
    - name: writer
      image: ` + kube.BusyboxImage + `
      volumeMounts:
        - {name: data, mountPath: /data}
        - {name: scribe, mountPath: /bin/scribe}
        - {name: reports, mountPath: ` + reportDir + `}
  volumes:
    - {name: data, persistentVolumeClaim: {claimName: data}}
    - {name: scribe, hostPath: {path: /usr/local/bin/scribe}}
    - {name: reports, hostPath: {path: ` + reportDir + `, type: DirectoryOrCreate}}
`
	// This is far above what a shutdown takes, and below the 10 minutes for which multipath would queue I/O.
	shutdownTimeout = 5 * time.Minute
)

// writer is a pod that shares the quick start's volume.
type writer struct {
	*reader
	node *lab.VM
	pod  string
}

func (r *reader) startWriterPod(t *testing.T) *writer {
	w := &writer{reader: r, node: r.lab.Node1}
	if r.shell(t, `kubectl get pod hello --output='jsonpath={.spec.nodeName}'`) != w.node.Name {
		w.node = r.lab.Node2
	}
	require.NoError(t, w.node.Install(t.Context(), "./test/lab/cmd/scribe"))
	w.startPod(t, "writer")
	return w
}

func (w *writer) startPod(t *testing.T, name string) {
	w.pod = name
	require.NoError(t, w.cluster.Apply(t.Context(), fmt.Sprintf(writerPod, name, w.node.Name)))
	w.shell(t, `kubectl wait --for=condition=Ready --timeout=10m "pod/$1"`, name)
}

func (w *writer) inPod(t *testing.T, script string, args ...string) string {
	t.Helper()
	return w.shell(t, `kubectl exec "$1" -- sh -ec "$2" sh "${@:3}"`, append([]string{w.pod, script}, args...)...)
}

// start writes records to a new file of this name.
func (w *writer) start(t *testing.T, name string) {
	rig.Sh(t, w.node, `: >"$1"`, reportDir+"/"+name)
	w.inPod(t, `scribe write "/data/$1" >>"$2/$1" 2>&1 &`, name, reportDir)
	w.awaitProgress(t, name)
}

// report returns the last record that was acknowledged, and the error that ended the writer, if any.
func (w *writer) report(t *testing.T, name string) (acknowledged int, failure string) {
	for line := range strings.Lines(rig.Sh(t, w.node, `tail -n 2 "$1"`, reportDir+"/"+name)) {
		if n, err := strconv.Atoi(strings.TrimSpace(line)); err == nil {
			acknowledged = n
		} else {
			failure = line
		}
	}
	return acknowledged, failure
}

func (w *writer) awaitProgress(t *testing.T, name string) {
	before, _ := w.report(t, name)
	rig.Eventually(t, func() error {
		now, failure := w.report(t, name)
		require.Empty(t, failure, "the writer's error")
		if now == before {
			return fmt.Errorf("the writer is stuck at record %d", now)
		}
		return nil
	})
}

// stop ends the writer after the record that it is at.
func (w *writer) stop(t *testing.T) { rig.Sh(t, w.node, `kill "$(pidof scribe)"`) }

func (w *writer) verify(t *testing.T, name string) (failure string) {
	rig.Sh(t, w.node, `while pidof scribe; do sleep 1; done`)
	acknowledged, failure := w.report(t, name)
	highest, err := strconv.Atoi(w.inPod(t, `scribe check "/data/$1"`, name))
	require.NoError(t, err)
	assert.GreaterOrEqual(t, highest, acknowledged, "the highest record on the volume")
	return failure
}

// shutDown fails if systemd had to give up on anything, or to wait for a process that is stuck.
func shutDown(t *testing.T, vm *lab.VM) (console string) {
	ctx, cancel := context.WithTimeout(t.Context(), shutdownTimeout)
	defer cancel()
	began := time.Now()
	console, err := vm.Shutdown(ctx)
	t.Logf("%s went down in %s:\n%s", vm.Name, time.Since(began).Round(time.Second), console)
	require.NoError(t, err)
	assert.NotRegexp(t, `(?i)timed out|Forcibly|Waiting for process`, console)
	return console
}

func (w *writer) testKilledAgent(t *testing.T) {
	w.start(t, "kill")
	// The unit is held back from restarting, so that what after-stop left can be seen.
	assert.Equal(t, "linear\nstriped", rig.Sh(t, w.lab.Array, `gate() { dmsetup table | awk '/^lunar_gate_file_/ { print $4 }'; }
		gate
		systemctl kill --signal=KILL array-agent
		systemctl stop array-agent
		gate`))
	w.awaitProgress(t, "kill")
	rig.Sh(t, w.lab.Array, `systemctl start array-agent; until dmsetup table | grep '^lunar_gate_file_.* linear '; do sleep 1; done`)
	w.stop(t)
	assert.Empty(t, w.verify(t, "kill"))
}

func (w *writer) testArrayReboot(t *testing.T) {
	w.start(t, "array")
	assert.NotRegexp(t, `FAILED|Failed`, shutDown(t, w.lab.Array))
	// It ends once its queued write is through, before later records could cover a lost one.
	w.stop(t)
	require.NoError(t, w.lab.Array.PowerOn(t.Context()))
	assert.Empty(t, w.verify(t, "array"), "the writer's error")
	w.inPod(t, `date >>/data/started; sync /data/started`)

	kernelLog := rig.Sh(t, w.lab.Array, `dmesg | grep -E 'XFS|EXT4'`)
	assert.Contains(t, kernelLog, "Ending clean mount", "the pool")
	assert.NotContains(t, kernelLog, "recovery", "the pool and the root filesystem")
}

func (w *writer) testNodeReboot(t *testing.T) {
	w.start(t, "node")
	// Only the shutdown can save this file.
	rig.Sh(t, w.node, `sysctl vm.dirty_writeback_centisecs=0`)
	unsynced := w.inPod(t, `head -c 1048576 /dev/urandom >/data/unsynced; md5sum /data/unsynced`)
	shutDown(t, w.node)

	require.NoError(t, w.node.PowerOn(t.Context()))
	require.NoError(t, w.cluster.AwaitReady(t.Context(), w.node))
	// Failover may have deleted the first pod meanwhile.
	w.startPod(t, "checker")
	t.Log("the writer's last word:", w.verify(t, "node"))
	assert.Equal(t, unsynced, w.inPod(t, `md5sum /data/unsynced`))
}

package events

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/kubernetes/typed/core/v1/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/pkg/controller"
	"github.com/lunar-csi/lunar/pkg/node"
)

const podTarget = "/var/lib/kubelet/pods/0a1b/volumes/kubernetes.io~csi/imported/mount"

// world is a fake API and the health that a watcher sees. Its clock is synctest's.
type world struct {
	*testing.T
	client  *fake.FakeCoreV1
	objects clienttesting.ObjectTracker
	pause   time.Duration

	mu            sync.Mutex
	sent          []string
	down, standby bool
	volumes       []node.VolumeHealth
	host          []array.Finding
	arrays        map[string]controller.ArrayHealth
}

func inWorld(t *testing.T, test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, client: &fake.FakeCoreV1{Fake: &clienttesting.Fake{}}}
		w.objects = clienttesting.NewObjectTracker(scheme.Scheme, scheme.Codecs.UniversalDecoder())
		w.client.AddReactor("*", "*", func(clienttesting.Action) (bool, runtime.Object, error) {
			return locked(w, &w.down)(), nil, errors.New("connection refused")
		})
		w.client.AddReactor("create", "events", func(action clienttesting.Action) (bool, runtime.Object, error) {
			e := action.(clienttesting.CreateAction).GetObject().(*corev1.Event)
			w.mu.Lock()
			defer w.mu.Unlock()
			w.sent = append(w.sent, fmt.Sprintf("%s/%s %s %s %s", action.GetNamespace(), e.InvolvedObject.UID, e.Type, e.Reason, e.Message))
			return true, e, nil
		})
		w.client.AddReactor("*", "*", clienttesting.ObjectReaction(w.objects))
		w.bind("imported", ids.DriverName, "v1:san:a")
		test(w)
	})
}

func locked[T any](w *world, value *T) func() T {
	return func() T {
		w.mu.Lock()
		defer w.mu.Unlock()
		return *value
	}
}

func set[T any](w *world, field *T, value T) {
	w.mu.Lock()
	defer w.mu.Unlock()
	*field = value
}

// bind adds a PersistentVolume whose claim has the UID uid-NAME.
func (w *world) bind(name, driver, handle string) {
	pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}}
	pv.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: handle}
	pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: "shop", Name: "data", UID: types.UID("uid-" + name)}
	pv.Status.Phase = corev1.VolumeBound
	require.NoError(w, w.objects.Add(pv))
}

func (w *world) watchNode() (stop func()) {
	ctx, stop := context.WithCancel(w.Context())
	w.pause = nodePause
	go WatchNode(ctx, w.client, Node{
		Name: "n1", Host: locked(w, &w.host), Volumes: func() ([]node.VolumeHealth, error) { return locked(w, &w.volumes)(), nil },
	})
	synctest.Wait()
	return stop
}

func (w *world) watchArrays() {
	w.pause = arrayPause
	go WatchArrays(w.Context(), w.client, func() bool { return !locked(w, &w.standby)() }, locked(w, &w.arrays))
	synctest.Wait()
}

// round lets the watcher look once more, and returns the events since the last call.
func (w *world) round() []string {
	time.Sleep(w.pause)
	synctest.Wait()
	defer set(w, &w.sent, nil)
	return locked(w, &w.sent)()
}

func (w *world) expect(events ...string) {
	w.Helper()
	assert.ElementsMatch(w, events, w.round())
}

func findings(reasons ...string) (all []array.Finding) {
	for _, reason := range reasons {
		all = append(all, array.Finding{Reason: reason, Message: "mend it"})
	}
	return all
}

func (w *world) volumeHas(reasons ...string) {
	set(w, &w.volumes, []node.VolumeHealth{{ID: "v1:san:a", Targets: []string{podTarget}, Findings: findings(reasons...)}})
}

func warning(reason string) string {
	return "shop/uid-imported Warning " + reason + " node n1: mend it"
}

const cleared = "shop/uid-imported Normal Recovered node n1: cleared: "

func TestAClaimHearsOfEachChangeOnce(t *testing.T) {
	inWorld(t, func(w *world) {
		w.volumeHas()
		w.watchNode()
		w.expect()
		assert.Empty(w, w.client.Actions(), "a healthy node leaves the API alone")

		w.volumeHas("PathsMissing")
		w.expect(warning("PathsMissing"))
		w.expect()
		w.volumeHas("AllPathsDown")
		w.expect(warning("AllPathsDown"))
		w.volumeHas("AllPathsDown", "FilesystemReadOnly")
		w.expect(warning("FilesystemReadOnly"))
		w.volumeHas("FilesystemReadOnly")
		w.expect(cleared + "AllPathsDown; still wrong: FilesystemReadOnly")
		w.volumeHas()
		w.expect(cleared + "FilesystemReadOnly")
		w.expect()
		for _, action := range w.client.Actions() {
			assert.True(w, action.Matches("get", "persistentvolumes") || action.Matches("create", "events"), "beyond the node's rights: %v", action)
		}
	})
}

func TestARestartedNodeFindsTheClaimAgain(t *testing.T) {
	inWorld(t, func(w *world) {
		w.volumeHas("PathsMissing")
		stop := w.watchNode()
		w.expect(warning("PathsMissing"))
		stop()
		w.watchNode()
		w.volumeHas()
		w.expect(warning("PathsMissing"), cleared+"PathsMissing")
	})
}

func TestOnlyTheRightClaimIsTold(t *testing.T) {
	inWorld(t, func(w *world) {
		w.bind("raw", ids.DriverName, "v1:san:raw")
		w.bind("foreign", "other.example.com", "v1:san:foreign")
		volume := func(id string, targets ...string) node.VolumeHealth {
			return node.VolumeHealth{ID: id, Targets: targets, Findings: findings("NotMounted")}
		}
		w.volumes = []node.VolumeHealth{
			volume("v1:san:a"), volume("v1:san:b", podTarget), volume("v1:san:c", "/mnt/by-hand/c"), volume("v1:san:foreign", "/foreign/mount"),
			volume("v1:san:raw", "/var/lib/kubelet/plugins/kubernetes.io/csi/volumeDevices/publish/raw/0a1b"),
		}
		w.watchNode()
		w.expect("shop/uid-raw Warning NotMounted node n1: mend it")
	})
}

func TestAnOutageOfTheAPIOnlyDelaysEvents(t *testing.T) {
	inWorld(t, func(w *world) {
		w.down = true
		w.volumeHas("PathsMissing")
		w.watchNode()
		for range 2 * changeBurst {
			w.expect()
		}
		set(w, &w.down, false)
		w.expect(warning("PathsMissing"))
	})
}

func TestAFlappingPathIsRateLimitedAndEndsOnTheTruth(t *testing.T) {
	inWorld(t, func(w *world) {
		w.watchNode()
		began := time.Now()
		var sent []string
		for range 100 {
			w.volumeHas("PathsMissing")
			sent = append(sent, w.round()...)
			w.volumeHas()
			sent = append(sent, w.round()...)
		}
		assert.InDelta(w, changeBurst+int(time.Since(began)/changeInterval), len(sent), 1)
		time.Sleep(changeInterval)
		sent = append(sent, w.round()...)
		assert.Equal(w, cleared+"PathsMissing", sent[len(sent)-1])
	})
}

func TestTheNodeHearsOfItsHost(t *testing.T) {
	inWorld(t, func(w *world) {
		w.host = findings("IscsidCheckFailed")
		w.watchNode()
		w.expect("default/n1 Warning IscsidCheckFailed node n1: mend it")
		w.expect()
		time.Sleep(hostReminder)
		w.expect("default/n1 Warning IscsidCheckFailed node n1: mend it")
		set(w, &w.host, nil)
		w.expect("default/n1 Normal Recovered node n1: cleared: IscsidCheckFailed")
	})
}

func TestAnArraysClaimsHearOfItsFindings(t *testing.T) {
	inWorld(t, func(w *world) {
		w.bind("elsewhere", ids.DriverName, "v1:other:a")
		w.bind("foreign", "other.example.com", "v1:san:b")
		sanHas := func(health controller.ArrayHealth) {
			set(w, &w.arrays, map[string]controller.ArrayHealth{"san": health, "other": {}})
		}
		sanHas(controller.ArrayHealth{})
		w.watchArrays()
		set(w, &w.standby, true)
		sanHas(controller.ArrayHealth{Shared: findings("PoolNearlyFull")})
		w.expect()
		assert.Empty(w, w.client.Actions(), "neither a standby nor healthy arrays need the API")

		set(w, &w.standby, false)
		w.expect("shop/uid-imported Warning PoolNearlyFull array san: mend it")
		w.bind("late", ids.DriverName, "v1:san:late")
		w.expect("shop/uid-late Warning PoolNearlyFull array san: mend it")
		sanHas(controller.ArrayHealth{})
		w.expect("shop/uid-imported Normal Recovered array san: cleared: PoolNearlyFull", "shop/uid-late Normal Recovered array san: cleared: PoolNearlyFull")
		sanHas(controller.ArrayHealth{Volumes: map[string][]array.Finding{"v1:san:late": findings("ExportMissing")}})
		w.expect("shop/uid-late Warning ExportMissing array san: mend it")
	})
}

func TestAnArraysWordsAreEscapedAndBounded(t *testing.T) {
	assert.Equal(t, `a\x1b[2J; b`, printable("a\x1b[2J\nb"))
	assert.Equal(t, strings.Repeat("é", maxMessage), printable(strings.Repeat("é", 2*maxMessage)))
}

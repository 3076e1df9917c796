package failover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/internal/fleet"
	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/pkg/controller"
)

func TestMain(m *testing.M) {
	klog.SetLogger(klog.Logger{})
	os.Exit(m.Run())
}

const (
	namespace, podName = "shop", "db-0"
	// The pod starts on the first node.
	first, second         = "node1", "node2"
	grace, connectedGrace = 30 * time.Second, time.Minute
)

// The pod has two volumes. Each goes by one name as a claim, a PersistentVolume and on the array.
var volumeNames = []string{"data", "log"}

func volumeID(name string) string { return "v1:san:" + name }

func hostOf(node string) array.Host {
	return array.Host{Name: node, IQN: "iqn.2004-10.com.example:" + node}
}

// world is a cluster of two nodes, a StatefulSet of one pod, and an array. It runs on synctest's clock.
type world struct {
	*testing.T
	options
	objects clienttesting.ObjectTracker
	// api is not counted in steps, and is never late.
	api *fake.Clientset

	// mu guards the rest, and is never held while time passes.
	mu         sync.Mutex
	random     *rand.Rand
	grants     map[string][]array.Grant
	machines   map[string]*machine
	controller *process
	kube       kubernetesModel
	steps      int
	// breaches are what must never happen.
	breaches []string
	// The array's faults.
	arrayDown, revokeFails, cannotTell bool
	budgetForbids                      bool
	evictions                          []time.Time
}

type options struct {
	seed                    uint64
	shared, off, withoutBar bool
	// atStep is called, under the lock, before and after each of the failover's calls to the API server or the array.
	atStep func(w *world, step int)
}

type machine struct {
	powered, kubelet bool
	// stuck keeps the processes of deleted pods from ending.
	stuck bool
	boots int
	// running holds the pods whose processes write, whatever has become of their objects.
	running []types.UID
}

func inWorld(t *testing.T, o options, story func(*world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &world{
			T: t, options: o, random: rand.New(rand.NewPCG(o.seed, 0)), grants: map[string][]array.Grant{}, machines: map[string]*machine{},
			objects: clienttesting.NewObjectTracker(scheme.Scheme, scheme.Codecs.UniversalDecoder()), api: &fake.Clientset{},
		}
		w.api.AddReactor("*", "*", w.serve)
		w.api.AddWatchReactor("*", func(action clienttesting.Action) (bool, watch.Interface, error) {
			watcher, err := w.objects.Watch(action.GetResource(), action.GetNamespace(), action.(clienttesting.WatchActionImpl).ListOptions)
			return true, watcher, err
		})
		w.populate()
		w.startController()
		// The fake API would lose a deletion between a cache's listing and its watch.
		synctest.Wait()
		defer func() {
			w.locked(w.killController)
			// Calls that were under way run out.
			time.Sleep(time.Minute)
			if !o.withoutBar {
				assert.Empty(t, w.breaches)
			}
		}()
		story(w)
	})
}

func (w *world) locked(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
}

func (w *world) populate() {
	w.kube.attached = map[placement]bool{}
	w.kube.inUse = map[string][]corev1.UniqueVolumeName{}
	for _, node := range []string{first, second} {
		w.machines[node] = &machine{powered: true, kubelet: true}
		w.register(node, time.Now().Add(-time.Hour))
	}
	w.put(&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "lunar"}})
	pod := w.newPod(first)
	pod.CreationTimestamp = metav1.NewTime(time.Now().Add(-time.Hour))
	w.put(pod)
	for _, name := range volumeNames {
		w.addClaim(name, ids.DriverName)
		attachment := newAttachment(name, first)
		attachment.Annotations, attachment.Status.Attached = map[string]string{nodeIDAnnotation: ids.NodeID(hostOf(first))}, true
		w.put(attachment)
		w.grants[name] = []array.Grant{{Host: hostOf(first), Shared: w.shared}}
		w.kube.attached[placement{first, name}] = true
	}
	w.kube.podNode = first
	w.runKubelet(first)
}

func (w *world) addClaim(name, driver string) {
	pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}}
	pv.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: volumeID(name)}
	pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: namespace, Name: name, UID: types.UID("uid-" + name)}
	w.put(pv)
	w.put(&corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec:       corev1.PersistentVolumeClaimSpec{VolumeName: name, StorageClassName: new("lunar")},
	})
}

func (w *world) newPod(node string) *corev1.Pod {
	w.kube.podsMade++
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: namespace, Name: podName, UID: types.UID(fmt.Sprint("pod-", w.kube.podsMade)), CreationTimestamp: metav1.Now(),
			OwnerReferences: []metav1.OwnerReference{{Kind: "StatefulSet", Controller: new(true)}},
		},
		Spec: corev1.PodSpec{NodeName: node, Containers: make([]corev1.Container, 1)},
	}
	for _, name := range volumeNames {
		mount(pod, name, corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}})
	}
	return pod
}

func mount(pod *corev1.Pod, name string, source corev1.VolumeSource) {
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
	pod.Spec.Containers[0].VolumeMounts = append(pod.Spec.Containers[0].VolumeMounts, corev1.VolumeMount{Name: name})
}

func newAttachment(name, node string) *storagev1.VolumeAttachment {
	return &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: attachmentName(volumeID(name), node)},
		Spec:       storagev1.VolumeAttachmentSpec{Attacher: ids.DriverName, NodeName: node, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &name}},
	}
}

func resourceOf(object runtime.Object) schema.GroupVersionResource {
	kinds, _, _ := scheme.Scheme.ObjectKinds(object)
	resource, _ := meta.UnsafeGuessKindToResource(kinds[0])
	return resource
}

// put creates or replaces an object.
func (w *world) put(object runtime.Object) {
	resource, in := resourceOf(object), object.(metav1.Object).GetNamespace()
	if w.objects.Update(resource, object, in) != nil {
		require.NoError(w, w.objects.Create(resource, object, in))
	}
}

func (w *world) remove(object runtime.Object) {
	name := object.(metav1.Object)
	_ = w.objects.Delete(resourceOf(object), name.GetNamespace(), name.GetName())
}

// get returns nil if there is no such object.
func get[T any, Object interface {
	*T
	runtime.Object
}](w *world, namespace, name string) Object {
	found, _ := w.objects.Get(resourceOf(Object(new(T))), namespace, name)
	object, _ := found.(Object)
	return object
}

func (w *world) pod() *corev1.Pod              { return get[corev1.Pod](w, namespace, podName) }
func (w *world) node(name string) *corev1.Node { return get[corev1.Node](w, "", name) }

func (w *world) attachment(name, node string) *storagev1.VolumeAttachment {
	return get[storagev1.VolumeAttachment](w, "", attachmentName(volumeID(name), node))
}

// serve adds to the fake API what the real one does, and failover relies on.
func (w *world) serve(action clienttesting.Action) (bool, runtime.Object, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case action.Matches("list", "pods"):
		list := &corev1.PodList{}
		node, _ := action.(clienttesting.ListAction).GetListRestrictions().Fields.RequiresExactMatch("spec.nodeName")
		if pod := w.pod(); pod != nil && pod.Spec.NodeName == node {
			list.Items = append(list.Items, *pod)
		}
		return true, list, nil
	case action.Matches("update", "pods"), action.Matches("delete", "pods"):
		if err := w.admitRemoval(action); err != nil {
			return true, nil, err
		}
	case action.GetSubresource() == "eviction":
		return true, nil, w.evict(action.(clienttesting.CreateAction).GetObject().(*policyv1.Eviction))
	case action.Matches("delete", "volumeattachments"):
		w.deleteAttachment(get[storagev1.VolumeAttachment](w, "", action.(clienttesting.DeleteAction).GetName()))
		return true, nil, nil
	case action.Matches("create", "events"):
		event := action.(clienttesting.CreateAction).GetObject().(*corev1.Event)
		if event.Name == "" {
			event.Name = fmt.Sprint(event.GenerateName, w.random.Uint64())
		}
		return true, event, w.objects.Add(event)
	}
	return clienttesting.ObjectReaction(w.objects)(action)
}

func (w *world) admitRemoval(action clienttesting.Action) error {
	var uid types.UID
	if deletion, ok := action.(clienttesting.DeleteActionImpl); ok {
		uid = *deletion.DeleteOptions.Preconditions.UID
	} else {
		uid = action.(clienttesting.UpdateAction).GetObject().(*corev1.Pod).UID
	}
	switch pod := w.pod(); {
	case pod == nil:
	case pod.UID != uid:
		return apierrors.NewConflict(corev1.Resource("pods"), podName, errors.New("another UID"))
	case w.mayWrite(pod.Spec.NodeName) && !w.withoutBar:
		w.breaches = append(w.breaches, "a pod was removed before its node was fenced")
	}
	return nil
}

func (w *world) evict(eviction *policyv1.Eviction) error {
	if w.budgetForbids {
		return apierrors.NewTooManyRequests("Cannot evict pod as it would violate the pod's disruption budget.", 0)
	}
	if len(eviction.DeleteOptions.DryRun) == 0 {
		w.evictions = append(w.evictions, time.Now())
		w.remove(w.pod())
	}
	return nil
}

// process is one life of the controller's pod: the driver and its attacher.
type process struct {
	ctx     context.Context
	kill    context.CancelFunc
	arrays  *fleet.Fleet
	service *controller.Service
	manager *Manager
	// attaching holds the attachments that the attacher is working on.
	attaching map[placement]bool
}

func (w *world) startController() {
	p := &process{attaching: map[placement]bool{}}
	p.ctx, p.kill = context.WithCancel(context.Background())
	var err error
	p.arrays, err = fleet.New("test", []fleet.Config{{Name: "san", Serial: "1", Backend: &san{w: w, p: p}}}, nil)
	require.NoError(w, err)
	p.service = controller.NewReloading(func() *fleet.Fleet { return p.arrays }, nil)
	api := &fake.Clientset{}
	api.AddReactor("*", "*", func(action clienttesting.Action) (handled bool, reply runtime.Object, err error) {
		if action.GetResource().Resource == "events" {
			return w.serve(action)
		}
		// The fake would let no other call in while this one is late.
		api.Unlock()
		defer api.Lock()
		err = w.call(p, true, func() (err error) {
			_, reply, err = w.serve(action)
			return err
		})
		return true, reply, err
	})
	p.manager = New(Config{
		API: api, Watcher: w.api, Namespace: "lunar", Events: true, Enabled: !w.off, Grace: grace, ConnectedGrace: connectedGrace,
	}, p.service, func() bool { return true })
	p.manager.lag = 2 * longestLag
	if !w.withoutBar {
		p.service.Honor(p.manager)
	}
	w.controller = p
	go p.manager.Run(context.WithValue(p.ctx, byFailover{}, true))
}

// byFailover marks the calls to the array that are steps.
type byFailover struct{}

func (w *world) killController() {
	if w.controller != nil {
		w.controller.kill()
		w.controller = nil
	}
}

// call makes a request of a process, which is late on its way there and on its way back.
func (w *world) call(p *process, isStep bool, effect func() error) error {
	travel := func() error {
		w.mu.Lock()
		delay := time.Duration(w.random.Int64N(int64(100 * time.Millisecond)))
		if w.random.IntN(20) == 0 {
			delay *= 20
		}
		if isStep && w.atStep != nil && p.ctx.Err() == nil {
			w.steps++
			w.atStep(w, w.steps)
		}
		w.mu.Unlock()
		time.Sleep(delay)
		return p.ctx.Err()
	}
	if err := travel(); err != nil {
		return err
	}
	err := effect()
	return cmp.Or(travel(), err)
}

// san is the array, as one process reaches it.
type san struct {
	array.Array
	w *world
	p *process
}

func (*san) Traits() array.Traits {
	return array.Traits{MaxNameLength: 64, MaxHandleLength: 32, SizeUnit: 1, MinSize: 1, Labels: true}
}

func (*san) Serial(context.Context) (string, error) { return "1", nil }

func (s *san) do(ctx context.Context, effect func() error) error {
	return s.w.call(s.p, ctx.Value(byFailover{}) != nil, func() error {
		s.w.mu.Lock()
		defer s.w.mu.Unlock()
		if s.w.arrayDown {
			return errors.New("no route to the array")
		}
		return effect()
	})
}

func (s *san) Get(ctx context.Context, handle string) (volume array.Volume, err error) {
	err = s.do(ctx, func() error {
		volume = array.Volume{Handle: handle, SizeBytes: 1 << 20, Labels: array.Labels{Cluster: "test"}, Grants: slices.Clone(s.w.grants[handle])}
		return nil
	})
	return volume, err
}

func (s *san) Grant(ctx context.Context, handle string, req array.GrantRequest) (array.Attachment, error) {
	return array.Attachment{File: "/" + handle, GrantID: "1"}, s.do(ctx, func() error {
		if !s.w.granted(handle, req.Host.Name) {
			s.w.grants[handle] = append(s.w.grants[handle], req.Grant)
		}
		s.w.checkWriters()
		return nil
	})
}

func (s *san) Revoke(ctx context.Context, handle string, host array.Host) error {
	return s.do(ctx, func() error {
		if s.w.revokeFails && handle == volumeNames[1] {
			return errors.New("the session does not end")
		}
		s.w.revoke(handle, host.Name)
		return nil
	})
}

func (s *san) Connected(ctx context.Context, handle string) (initiators []string, err error) {
	err = s.do(ctx, func() error {
		if s.w.cannotTell {
			return array.ErrUnsupported
		}
		for _, grant := range s.w.grants[handle] {
			if s.w.machines[grant.Host.Name].powered {
				initiators = append(initiators, grant.Host.IQN)
			}
		}
		return nil
	})
	return initiators, err
}

func (w *world) revoke(handle, node string) {
	w.grants[handle] = slices.DeleteFunc(w.grants[handle], func(g array.Grant) bool { return g.Host.Name == node })
}

func (w *world) granted(handle, node string) bool {
	return slices.ContainsFunc(w.grants[handle], func(g array.Grant) bool { return g.Host.Name == node })
}

func (w *world) mayWrite(node string) bool {
	return slices.ContainsFunc(volumeNames, func(name string) bool { return w.granted(name, node) })
}

// checkWriters gives the node plugin no credit: any grant is taken to bring an old process's device back to life.
func (w *world) checkWriters() {
	writes := func(node string) bool { return len(w.machines[node].running) > 0 && w.mayWrite(node) }
	if writes(first) && writes(second) {
		w.breaches = append(w.breaches, "two writers")
	}
}

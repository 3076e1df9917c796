package migrate

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/lunar-csi/lunar/internal/driver/config"
	"github.com/lunar-csi/lunar/internal/ops/swap"
	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/pkg/array/linux"
	"github.com/lunar-csi/lunar/test/agenttest"
)

const doryName = "sql-7c1e.docker"

// vendorArray is the mock array with some of Nimble's class parameters.
type vendorArray struct {
	*linux.Client
	w         *world
	mock      *agenttest.Mock
	connected []string
	// targets gives the name of the volume at LUN 0 of each target.
	targets map[string]string
}

func (a *vendorArray) Traits() array.Traits {
	traits := a.Client.Traits()
	traits.Parameters = []string{"perfPolicy", "folder", "arrayEncryption"}
	return traits
}

func (a *vendorArray) Locate(ctx context.Context, name string) (array.Candidate, error) {
	candidate, err := a.Client.Locate(ctx, name)
	candidate.Connected = a.connected
	return candidate, err
}

func (a *vendorArray) LocateTarget(ctx context.Context, target string, lun int) (array.Candidate, error) {
	if a.targets[target] == "" || lun != 0 {
		return array.Candidate{}, array.ErrNotFound
	}
	return a.Locate(ctx, a.targets[target])
}

func (a *vendorArray) Describe(context.Context) (array.Description, error) {
	return array.Description{Portals: []string{"198.51.100.10:3260"}}, nil
}

func (a *vendorArray) Import(ctx context.Context, req array.ImportRequest) (volume array.Volume, err error) {
	a.w.around("import", func() { volume, err = a.Client.Import(ctx, req) })
	return volume, err
}

func (a *vendorArray) Release(ctx context.Context, handle, former string) (err error) {
	a.w.around("release", func() { err = a.Client.Release(ctx, handle, former) })
	return err
}

// add makes a volume of 9 GiB that no cluster owns.
func (a *vendorArray) add(name string) {
	t := a.w.t
	volume, err := a.Create(t.Context(), array.CreateRequest{Name: name, SizeBytes: 9 << 30, Labels: array.Labels{Cluster: "prod"}})
	require.NoError(t, err)
	require.NoError(t, a.Client.Release(t.Context(), volume.Handle, `{"version": 1}`))
}

// world is a cluster, with mock arrays of type nimble.
type world struct {
	*kubernetes
	arrays  map[string]*vendorArray
	options Options
}

func newWorld(t *testing.T, arrayNames ...string) *world {
	w := &world{kubernetes: newKubernetes(t), arrays: map[string]*vendorArray{}}
	var entries []string
	for _, name := range arrayNames {
		mock := agenttest.Start(t, "prod", 1<<40)
		w.arrays[name] = &vendorArray{Client: mock.Connect(t, "prod"), w: w, mock: mock}
		entries = append(entries, fmt.Sprintf("{name: %s, type: nimble, topology: {zone: a}}", name))
	}
	live := openConfig(t, config.Types{"nimble": func(o array.Options) (array.Array, error) { return w.arrays[o.Name], o.Decode(&struct{}{}) }}, entries...)
	w.options = Options{
		Config: live, Cluster: w.Clientset, Journal: filepath.Join(t.TempDir(), "journal"),
		Timeout: time.Minute, Progress: func(string) {},
	}
	w.add("namespaces", &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: metav1.NamespaceSystem, UID: "the-cluster"}})
	return w
}

// newDoryWorld holds what doryd leaves for one claim, after the edits.
func newDoryWorld(t *testing.T, edits ...func(*Inventory)) *world {
	w := newWorld(t, "nimble")
	w.arrays["nimble"].add(doryName)
	w.load("testdata/dory.yaml", edits...)
	return w
}

func openConfig(t *testing.T, types config.Types, entries ...string) *config.Live {
	live, err := config.Open(writeFile(t, "{cluster: prod, arrays: ["+strings.Join(entries, ", ")+"]}"), types)
	require.NoError(t, err)
	t.Cleanup(live.Close)
	return live
}

func writeFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "saved.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func (w *world) load(path string, edits ...func(*Inventory)) {
	in, err := ReadSaved(path)
	require.NoError(w.t, err)
	for i := range in.claims {
		in.claims[i].OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "StatefulSet", Name: "db", UID: "the-set"}}
	}
	for _, edit := range edits {
		edit(in)
	}
	for _, pv := range in.volumes {
		w.add("persistentvolumes", &pv)
	}
	for _, claim := range in.claims {
		w.add("persistentvolumeclaims", &claim)
	}
	for _, class := range in.classes {
		w.add("storageclasses", &class)
	}
}

// add goes round the hooks and the log of actions.
func (w *world) add(kind string, o object) {
	group := corev1.SchemeGroupVersion
	if kind == "storageclasses" || kind == "volumeattachments" {
		group = storagev1.SchemeGroupVersion
	}
	require.NoError(w.t, w.create(group.WithResource(kind), o))
}

func (w *world) addPod() {
	claim := &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data-db-0"}
	w.add("pods", &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "db-0"},
		Spec:       corev1.PodSpec{Volumes: []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: claim}}}},
	})
}

func (w *world) deletePod() {
	require.NoError(w.t, w.Tracker().Delete(corev1.SchemeGroupVersion.WithResource("pods"), "shop", "db-0"))
}

func (w *world) claim() *corev1.PersistentVolumeClaim {
	claim, err := w.CoreV1().PersistentVolumeClaims("shop").Get(w.t.Context(), "data-db-0", metav1.GetOptions{})
	require.NoError(w.t, err)
	return claim
}

func (w *world) onlyVolume() *corev1.PersistentVolume {
	volumes := w.allVolumes()
	require.Len(w.t, volumes, 1)
	return &volumes[0]
}

func (w *world) onArray() array.Volume {
	volume, err := w.arrays["nimble"].Find(w.t.Context(), doryName)
	require.NoError(w.t, err)
	return volume
}

func apply(o *Options)    { o.Apply = true }
func rollBack(o *Options) { o.Apply, o.Rollback = true, true }

func (w *world) try(changes ...func(*Options)) (Report, error) {
	o := w.options
	for _, change := range changes {
		change(&o)
	}
	return Run(w.t.Context(), o)
}

func (w *world) run(changes ...func(*Options)) Report {
	w.t.Helper()
	report, err := w.try(changes...)
	require.NoError(w.t, err)
	return report
}

func (w *world) succeed(changes ...func(*Options)) Report {
	w.t.Helper()
	report := w.run(changes...)
	require.NoError(w.t, report.Err(), "%v", reasons(report))
	return report
}

func reasons(r Report) (lines []string) {
	for _, item := range r.Items {
		lines = append(lines, strings.TrimSpace(fmt.Sprintf("%s %s %s", item.title(), item.Status, item.Reason)))
	}
	return lines
}

type killed struct{}

// kill ends a run at its nth moment: one lies before each write, and one after. It is false if there are fewer.
func (w *world) kill(n int, change func(*Options)) (died bool) {
	plain := w.around
	defer func() {
		w.around = plain
		if cause := recover(); cause != nil && cause != (killed{}) {
			panic(cause)
		}
	}()
	moment := func() {
		if n--; n < 0 {
			died = true
			panic(killed{})
		}
	}
	w.around = func(_ string, write func()) {
		moment()
		write()
		moment()
	}
	w.succeed(change)
	return false
}

// state is the cluster and the array, without what differs between two equal worlds or two makings of one object.
func (w *world) state() string {
	in, err := readInventory(w.t.Context(), w.options.Cluster)
	require.NoError(w.t, err)
	volume := w.onArray()
	parts := []any{volume.Labels, volume.Grants}
	names := []string{volume.Handle, "HANDLE"}
	for _, pv := range in.volumes {
		if pv.Spec.CSI != nil {
			names = append(names, pv.Name, "NEW")
		}
		if claim := in.claimOf(&pv); claim != nil && claim.UID == pv.Spec.ClaimRef.UID {
			pv.Spec.ClaimRef = &corev1.ObjectReference{Name: "bound to " + swap.NameOf(claim)}
		}
		delete(pv.Annotations, swap.BoundByController)
		parts = append(parts, swap.Reusable(pv.ObjectMeta), pv.DeletionTimestamp, pv.Spec)
	}
	for _, claim := range in.claims {
		parts = append(parts, swap.Rebound(&claim, &corev1.PersistentVolume{}), claim.Spec.VolumeName, claim.Status.Phase)
	}
	for _, class := range in.classes {
		class.ObjectMeta = swap.Reusable(class.ObjectMeta)
		parts = append(parts, class)
	}
	text, err := yaml.Marshal(parts)
	require.NoError(w.t, err)
	return strings.NewReplacer(names...).Replace(string(text))
}

// staticVolume is a PersistentVolume of 2 GiB as an administrator writes it.
func staticVolume(name string, source corev1.PersistentVolumeSource) corev1.PersistentVolume {
	return corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PersistentVolumeSpec{
		PersistentVolumeSource: source, AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		Capacity: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("2Gi")},
	}}
}

func flexVolume(name, driver string, options map[string]string) corev1.PersistentVolume {
	return staticVolume(name, corev1.PersistentVolumeSource{FlexVolume: &corev1.FlexPersistentVolumeSource{Driver: driver, Options: options}})
}

func iscsiVolume(name, target string) corev1.PersistentVolume {
	return staticVolume(name, corev1.PersistentVolumeSource{ISCSI: &corev1.ISCSIPersistentVolumeSource{TargetPortal: "198.51.100.10", IQN: target}})
}

package workspace

import (
	"context"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lunar-csi/lunar/internal/csi/class"
	"github.com/lunar-csi/lunar/internal/csi/csiargs"
)

const deviceDir = "/dev/lunar/"

var oneNode = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}

// Volume describes one that is to be made.
type Volume struct {
	Class    *storagev1.StorageClass `json:"class"`
	Settings `json:"settings"`
	// For is the claim that is to get the volume, if any is. The class's Secrets may be named after it and its annotations.
	For              types.NamespacedName `json:"for"`
	ClaimAnnotations map[string]string    `json:"claimAnnotations,omitempty"`
	SizeBytes        int64                `json:"sizeBytes"`
	// AccessModes default to ReadWriteOnce.
	AccessModes []corev1.PersistentVolumeAccessMode `json:"accessModes,omitempty"`
	// Snapshot is what the array fills it from. Without one it is empty.
	Snapshot *Snapshot `json:"snapshot,omitempty"`
	// Beside is a volume that some node must reach along with this one.
	Beside *corev1.PersistentVolume `json:"beside,omitempty"`
}

func claimSpec(className string, block bool, sizeBytes int64, modes []corev1.PersistentVolumeAccessMode) corev1.PersistentVolumeClaimSpec {
	spec := corev1.PersistentVolumeClaimSpec{StorageClassName: &className, AccessModes: modes, VolumeMode: new(corev1.PersistentVolumeFilesystem)}
	spec.Resources.Requests = corev1.ResourceList{corev1.ResourceStorage: *resource.NewQuantity(sizeBytes, resource.BinarySI)}
	if block {
		spec.VolumeMode = new(corev1.PersistentVolumeBlock)
	}
	if len(modes) == 0 {
		spec.AccessModes = oneNode
	}
	return spec
}

// Provision makes a volume under a temporary claim and class, both of which it names. [Scratch.Clean] destroys the
// volume for as long as it has that class.
func (s *Scratch) Provision(ctx context.Context, name string, v Volume) (*corev1.PersistentVolume, error) {
	topologies, err := s.topologiesFor(ctx, v)
	if err != nil {
		return nil, err
	}
	temporary := v.temporaryClass(s.meta(name), topologies)
	temporary.Parameters[class.KeyOnlyClaim] = s.Namespace + "/" + s.nameOf(name)
	if err := ensure(ctx, s.Kube.StorageV1().StorageClasses(), temporary); err != nil {
		return nil, fmt.Errorf("create a temporary StorageClass: %w", err)
	}
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: s.meta(name), Spec: claimSpec(s.nameOf(name), v.Block, v.SizeBytes, v.AccessModes)}
	if v.Snapshot != nil {
		claim.Spec.DataSource, err = s.borrowSnapshot(ctx, name, *v.Snapshot, v.Block)
		if err != nil {
			return nil, err
		}
	}
	return s.bindClaim(ctx, claim)
}

// bindClaim creates a claim, and returns its volume.
func (s *Scratch) bindClaim(ctx context.Context, claim *corev1.PersistentVolumeClaim) (*corev1.PersistentVolume, error) {
	claims := s.Kube.CoreV1().PersistentVolumeClaims(s.Namespace)
	if err := ensure(ctx, claims, claim); err != nil {
		return nil, fmt.Errorf("create a temporary claim: %w", err)
	}
	err := s.Await(ctx, func() (string, error) {
		live, err := claims.Get(ctx, claim.Name, metav1.GetOptions{})
		if err != nil {
			return "", err
		}
		claim = live
		if claim.Status.Phase == corev1.ClaimBound {
			return "", nil
		}
		said, err := s.lastComplaint(ctx, claim)
		if err != nil {
			return "", err
		}
		return StillWaiting("claim "+s.Namespace+"/"+claim.Name+" to bind", string(said))
	})
	if err != nil {
		return nil, err
	}
	return s.Kube.CoreV1().PersistentVolumes().Get(ctx, claim.Spec.VolumeName, metav1.GetOptions{})
}

// Access is what a Job may do with a volume.
type Access int

// Read and Write give an encrypted volume as ciphertext. The other two have the node unlock it.
const (
	Read Access = iota
	Write
	ReadUnlocked
	WriteUnlocked
)

// Device is a volume as raw block, ready for a [Job].
type Device struct {
	// Path is where the Job finds it.
	Path string

	name     string
	readOnly bool
	volume   *corev1.PersistentVolume
}

// View shows a volume as raw block, through a second PersistentVolume, since the first cannot be edited. Kubernetes
// attaches by the volume's ID, so nothing may use the first until [Scratch.RemoveViews] has returned.
func (s *Scratch) View(ctx context.Context, name string, pv *corev1.PersistentVolume, access Access) (Device, error) {
	settings, err := SettingsOf(pv)
	if err != nil {
		return Device{}, err
	}
	source := pv.Spec.CSI.DeepCopy()
	source.FSType, source.ReadOnly = "", access == Read || access == ReadUnlocked
	source.VolumeAttributes = viewContext(source.VolumeAttributes, settings, access == ReadUnlocked || access == WriteUnlocked)

	claim := &corev1.PersistentVolumeClaim{ObjectMeta: s.meta(name), Spec: claimSpec("", true, pv.Spec.Capacity.Storage().Value(), oneNode)}
	claim.Spec.VolumeName = claim.Name
	view := &corev1.PersistentVolume{ObjectMeta: s.meta(name), Spec: corev1.PersistentVolumeSpec{
		PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: source},
		Capacity:               maps.Clone(pv.Spec.Capacity), NodeAffinity: pv.Spec.NodeAffinity,
		AccessModes: oneNode, VolumeMode: claim.Spec.VolumeMode,
		ClaimRef:                      &corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: s.Namespace, Name: claim.Name},
		PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimRetain,
	}}
	if err := ensure(ctx, s.Kube.CoreV1().PersistentVolumes(), view); err != nil {
		return Device{}, fmt.Errorf("create a raw view of %s: %w", pv.Name, err)
	}
	view, err = s.bindClaim(ctx, claim)
	return Device{Path: deviceDir + name, name: name, readOnly: source.ReadOnly, volume: view}, err
}

// viewContext never lets a node format. It has passed [SettingsOf].
func viewContext(attributes map[string]string, settings Settings, unlocked bool) map[string]string {
	own, _ := csiargs.ParseVolumeContext(attributes)
	view := csiargs.VolumeContext{MinPaths: own.MinPaths, Encrypted: own.Encrypted && unlocked}
	view.Ciphertext = settings.Encryption != "" && !view.Encrypted
	// On a plain raw volume this says only that a LUKS header is the pod's own business.
	view.FormatIfBlank = own.FormatIfBlank && settings.Block && settings.Encryption == ""
	return view.Encode()
}

// ViewSnapshot shows a snapshot of a volume as raw block, and as ciphertext if it is encrypted.
func (s *Scratch) ViewSnapshot(ctx context.Context, name string, snapshot Snapshot, source *corev1.PersistentVolume) (Device, error) {
	settings, err := SettingsOf(source)
	if err != nil {
		return Device{}, err
	}
	// The copy stays under the source's rules, such as its key and its folder, but must be free to go.
	like, err := s.ClassFor(ctx, source)
	if err != nil {
		return Device{}, err
	}
	delete(like.Parameters, "deletionProtection")
	v := Volume{Class: like, Settings: Settings{Block: true}, SizeBytes: snapshot.SizeBytes, Snapshot: &snapshot}
	if v.SizeBytes == 0 {
		v.SizeBytes = source.Spec.Capacity.Storage().Value()
	}
	if settings.Encryption != "" {
		v.Encryption = Ciphertext
	}
	pv, err := s.Provision(ctx, name, v)
	return Device{Path: deviceDir + name, name: name, volume: pv}, err
}

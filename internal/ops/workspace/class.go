package workspace

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lunar-csi/lunar/internal/csi/class"
	"github.com/lunar-csi/lunar/internal/csi/csiargs"
	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/internal/ops/swap"
)

// The values of [Settings.Encryption].
const (
	LUKS       = "luks2"
	Ciphertext = "ciphertext"
)

const (
	provisionerPrefix = "csi.storage.k8s.io/"
	keyFSType         = provisionerPrefix + "fstype"
	keyArray          = "array"
	nodeStage         = "node-stage"
)

// Settings say how a volume's bytes are to be read. They go wherever the bytes go, whatever the class there says.
type Settings struct {
	Block bool `json:"block,omitempty"`
	// FSType is empty for raw block, and for whichever filesystem the volume holds.
	FSType     string `json:"fsType,omitempty"`
	Encryption string `json:"encryption,omitempty"`
	// LUKSSecret holds the passphrase. If it is nil, the class's node-stage Secret does.
	LUKSSecret *corev1.SecretReference `json:"luksSecret,omitempty"`
	// MountOptions count where the class's own are for another filesystem.
	MountOptions []string `json:"mountOptions,omitempty"`
}

// SettingsOf refuses a volume that is not Lunar's.
func SettingsOf(pv *corev1.PersistentVolume) (Settings, error) {
	source := pv.Spec.CSI
	if source == nil || source.Driver != ids.DriverName {
		return Settings{}, fmt.Errorf("PersistentVolume %s is not Lunar's: see csi-driver migrate", pv.Name)
	}
	context, contextErr := csiargs.ParseVolumeContext(source.VolumeAttributes)
	fsType, fsTypeErr := csiargs.ParseFSType(source.FSType)
	if err := cmp.Or(contextErr, fsTypeErr); err != nil {
		return Settings{}, fmt.Errorf("PersistentVolume %s: %w", pv.Name, err)
	}
	s := Settings{Block: pv.Spec.VolumeMode != nil && *pv.Spec.VolumeMode == corev1.PersistentVolumeBlock}
	if !s.Block {
		s.FSType, s.MountOptions = cmp.Or(fsType, context.FSType), pv.Spec.MountOptions
	}
	switch {
	case context.Encrypted:
		s.Encryption, s.LUKSSecret = LUKS, source.NodeStageSecretRef
	case context.Ciphertext:
		s.Encryption = Ciphertext
	}
	return s, nil
}

// ClassFor returns the class for a volume that is to be like this one: its own, if that still exists, with what the
// volume itself says.
func (w *Workspace) ClassFor(ctx context.Context, pv *corev1.PersistentVolume) (*storagev1.StorageClass, error) {
	base := &storagev1.StorageClass{}
	if name := swap.ClassOf(pv); name != "" {
		found, err := swap.Find(ctx, w.Kube.StorageV1().StorageClasses().Get, name)
		if err != nil {
			return nil, err
		}
		// An imported volume's class may be for another array.
		if found != nil && found.Provisioner == ids.DriverName && slices.Contains([]string{"", ArrayOf(pv)}, ArrayNamedBy(found)) {
			base = found
		}
	}
	return classLike(pv, base), nil
}

// ArrayOf returns the name of a volume's array.
func ArrayOf(pv *corev1.PersistentVolume) string { return ArrayIn(pv.Spec.CSI.VolumeHandle) }

// ArrayIn returns the array that a volume's or snapshot's ID names, or nothing if the ID is not Lunar's.
func ArrayIn(handle string) string {
	id, _ := ids.Parse(handle)
	return id.Array
}

// ArrayNamedBy returns nothing for a class that may use any array.
func ArrayNamedBy(c *storagev1.StorageClass) string { return strings.TrimSpace(c.Parameters[keyArray]) }

// OnArray returns a class that is like this one, and uses only that array.
func OnArray(c *storagev1.StorageClass, array string) *storagev1.StorageClass {
	c = c.DeepCopy()
	c.Parameters = parametersOf(c)
	c.Parameters[keyArray] = array
	return c
}

func classLike(pv *corev1.PersistentVolume, base *storagev1.StorageClass) *storagev1.StorageClass {
	source := pv.Spec.CSI
	p := parametersOf(base)
	if p.fsType() != cmp.Or(source.FSType, csiargs.Ext4) {
		delete(p, csiargs.KeyMkfsOptions)
	}
	p.setFSType(source.FSType)
	p.set(csiargs.KeyEncryption, source.VolumeAttributes[csiargs.KeyEncryption])
	p.set(csiargs.KeyMinPaths, source.VolumeAttributes[csiargs.KeyMinPaths])
	p.setSecret("controller-publish", source.ControllerPublishSecretRef)
	p.setSecret(nodeStage, source.NodeStageSecretRef)
	p.setSecret("node-publish", source.NodePublishSecretRef)
	return &storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{Name: swap.ClassOf(pv)}, Provisioner: ids.DriverName, Parameters: p,
		MountOptions: pv.Spec.MountOptions, AllowedTopologies: base.AllowedTopologies, ReclaimPolicy: new(pv.Spec.PersistentVolumeReclaimPolicy),
	}
}

// Check refuses a class that promises what the volume would not be, and says where else the two differ.
func (v Volume) Check() (notes []string, _ error) {
	p := parametersOf(v.Class)
	encrypts := strings.TrimSpace(p[csiargs.KeyEncryption]) != ""
	switch {
	case v.Class.Provisioner != ids.DriverName:
		return nil, fmt.Errorf("class %s belongs to %s: name one of Lunar's", v.Class.Name, v.Class.Provisioner)
	case encrypts && v.Encryption == "":
		return nil, fmt.Errorf("class %s is encrypted, and the data is in clear and is copied as it is: name a class without %s", v.Class.Name, csiargs.KeyEncryption)
	case v.Encryption == LUKS && v.LUKSSecret != nil:
		notes = append(notes, fmt.Sprintf("the new volume is encrypted too, and opens with Secret %s/%s", v.LUKSSecret.Namespace, v.LUKSSecret.Name))
	}
	if !v.Block && v.FSType != "" && v.FSType != p.fsType() {
		notes = append(notes, fmt.Sprintf("the new volume keeps %s and its mount options, though class %s is for %s", v.FSType, v.Class.Name, p.fsType()))
	}
	if !v.Block && v.FSType == "" && !slices.Equal(v.MountOptions, v.Class.MountOptions) {
		notes = append(notes, fmt.Sprintf("the new volume names no filesystem, so it keeps its own mount options, and not those of class %s", v.Class.Name))
	}
	return notes, nil
}

// temporaryClass is the volume's class with its settings. It binds at once, since no pod of the user's will come to choose a node.
func (v Volume) temporaryClass(meta metav1.ObjectMeta, topologies []corev1.TopologySelectorTerm) *storagev1.StorageClass {
	p, mountOptions := parametersOf(v.Class), v.Class.MountOptions
	// A volume that names no filesystem may have been imported with any.
	if v.Block || p.fsType() != v.FSType {
		mountOptions = v.MountOptions
		delete(p, csiargs.KeyMkfsOptions)
	}
	p.setFSType(v.FSType)
	p.set(csiargs.KeyEncryption, v.Encryption)
	if v.LUKSSecret != nil {
		p.setSecret(nodeStage, v.LUKSSecret)
	}
	if v.For.Name != "" {
		p[class.KeyForClaim] = v.For.String()
		// The provisioner would fill these in from the temporary claim.
		pairs := []string{"${pvc.namespace}", v.For.Namespace, "${pvc.name}", v.For.Name}
		for key, value := range v.ClaimAnnotations {
			pairs = append(pairs, "${pvc.annotations['"+key+"']}", value)
		}
		templates := strings.NewReplacer(pairs...)
		for key, value := range p {
			if strings.Contains(strings.ToLower(key), "secret") {
				p[key] = templates.Replace(value)
			}
		}
	}
	return &storagev1.StorageClass{
		ObjectMeta: meta, Provisioner: ids.DriverName, Parameters: p, MountOptions: mountOptions, AllowedTopologies: topologies,
		ReclaimPolicy: new(corev1.PersistentVolumeReclaimDelete), VolumeBindingMode: new(storagev1.VolumeBindingImmediate),
	}
}

// parameters is a copy of a class's.
type parameters map[string]string

func parametersOf(c *storagev1.StorageClass) parameters {
	p := parameters{}
	maps.Copy(p, c.Parameters)
	return p
}

func (p parameters) set(key, value string) {
	delete(p, key)
	if value != "" {
		p[key] = value
	}
}

func isFSTypeKey(key string) bool { return key == keyFSType || strings.EqualFold(key, "fstype") }

func (p parameters) fsType() string {
	for _, key := range slices.Sorted(maps.Keys(p)) {
		if name := strings.ToLower(strings.TrimSpace(p[key])); isFSTypeKey(key) && name != "" {
			return name
		}
	}
	return csiargs.Ext4
}

func (p parameters) setFSType(name string) {
	maps.DeleteFunc(p, func(key, _ string) bool { return isFSTypeKey(key) })
	p.set(keyFSType, name)
}

func (p parameters) setSecret(call string, secret *corev1.SecretReference) {
	// The provisioner refuses a Secret that is also named in the older spelling, such as csiNodeStageSecretName.
	older := "csi" + strings.ReplaceAll(call, "-", "") + "secret"
	maps.DeleteFunc(p, func(key, _ string) bool { return strings.HasPrefix(strings.ToLower(key), older) })
	secret = cmp.Or(secret, &corev1.SecretReference{})
	p.set(provisionerPrefix+call+"-secret-name", secret.Name)
	p.set(provisionerPrefix+call+"-secret-namespace", secret.Namespace)
}

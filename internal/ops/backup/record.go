// Package backup copies claims to a restic repository, and back. The commands run where the operator is, and leave all
// that touches a volume or the repository to Jobs, so that the repository's Secret stays in Lunar's namespace.
package backup

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/internal/ops/backup/restic"
	"github.com/lunar-csi/lunar/internal/ops/swap"
	"github.com/lunar-csi/lunar/internal/ops/workspace"
)

const (
	recordVersion = 1
	// maxRecord keeps a record within the kernel's bound on one argument.
	maxRecord = 64 << 10
)

// The tags of a restic snapshot.
const (
	ownTag    = "lunar"
	uidTag    = "lunar-uid="
	recordTag = "lunar-record="
)

// Record is what it takes to make a claim again. It is a tag of the snapshot that holds the volume, so that neither
// can be there without the other. It names Secrets, and holds none.
type Record struct {
	Version   int    `json:"version"`
	Cluster   string `json:"cluster"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// UID tells the claim from an earlier or later one of its name.
	UID types.UID `json:"uid"`
	// Time is no later than the moment that the backup shows.
	Time        time.Time `json:"time"`
	SizeBytes   int64     `json:"sizeBytes"`
	SectorBytes int       `json:"sectorBytes"`
	Group       *Group    `json:"group,omitempty"`

	// Request is the size that the claim asked for. An array may have given more.
	Request         resource.Quantity                   `json:"request"`
	Labels          map[string]string                   `json:"labels,omitempty"`
	Annotations     map[string]string                   `json:"annotations,omitempty"`
	AccessModes     []corev1.PersistentVolumeAccessMode `json:"accessModes"`
	Class           string                              `json:"class,omitempty"`
	AttributesClass string                              `json:"attributesClass,omitempty"`
	Settings        workspace.Settings                  `json:"settings"`
}

// Group is the claims that were read from one group snapshot.
type Group struct {
	Name string `json:"name"`
	// ID is the same in the members' records, and in no others.
	ID     string   `json:"id"`
	Claims []string `json:"claims"`
}

// recordOf leaves the time, the sizes and the group to the caller.
func recordOf(cluster string, claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) (Record, error) {
	settings, err := workspace.SettingsOf(pv)
	if err != nil {
		return Record{}, err
	}
	r := Record{
		Version: recordVersion, Cluster: cluster, Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID,
		Labels: claim.Labels, Annotations: maps.Clone(claim.Annotations), AccessModes: claim.Spec.AccessModes,
		Request: *claim.Spec.Resources.Requests.Storage(), Class: swap.ClassOf(pv), Settings: settings,
	}
	maps.DeleteFunc(r.Annotations, func(key, _ string) bool { return isBookkeeping(key) })
	if claim.Spec.VolumeAttributesClassName != nil {
		r.AttributesClass = *claim.Spec.VolumeAttributesClassName
	}
	if size := len(r.encode()); size > maxRecord {
		return Record{}, fmt.Errorf("its labels and annotations take %d bytes, and a backup has room for %d: remove the largest", size, maxRecord)
	}
	return r, nil
}

// isBookkeeping tells the annotations that describe a claim's past from those that say what its owner wants.
func isBookkeeping(annotation string) bool {
	domain, name, _ := strings.Cut(annotation, "/")
	return strings.HasSuffix(domain, ".kubernetes.io") || domain == ids.DriverName && name != "failover"
}

// Claim returns the name of the claim that was backed up.
func (r Record) Claim() types.NamespacedName {
	return types.NamespacedName{Namespace: r.Namespace, Name: r.Name}
}

// fileName has no directory, which restic's standard input cannot have.
func (r Record) fileName() string { return r.Namespace + "_" + r.Name + ".img" }

func (r Record) encode() []byte {
	// Every field always encodes.
	text, _ := json.Marshal(r)
	return text
}

// tags hide the record's commas, at which restic would split it.
func (r Record) tags() []string {
	return []string{ownTag, uidTag + string(r.UID), recordTag + base64.StdEncoding.EncodeToString(r.encode())}
}

// newClaim describes the claim as it was, under another name and class.
func (r Record) newClaim(name types.NamespacedName, class string) *corev1.PersistentVolumeClaim {
	claim := &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: name.Namespace, Name: name.Name, Labels: maps.Clone(r.Labels), Annotations: r.Annotations},
		Spec:       corev1.PersistentVolumeClaimSpec{AccessModes: r.AccessModes, StorageClassName: &class, VolumeMode: new(corev1.PersistentVolumeFilesystem)},
	}
	claim.Spec.Resources.Requests = corev1.ResourceList{corev1.ResourceStorage: r.Request}
	if r.Settings.Block {
		claim.Spec.VolumeMode = new(corev1.PersistentVolumeBlock)
	}
	if name.Name != r.Name {
		// A copy beside its source would join its group, which fails if the two are on different arrays.
		delete(claim.Labels, GroupLabel)
	}
	return claim
}

// Backup is one claim's volume at one moment.
type Backup struct {
	// ID is that of restic's snapshot.
	ID string `json:"id"`
	Record
}

// ShortID is what restic shows of the ID.
func (b Backup) ShortID() string { return fmt.Sprintf("%.8s", b.ID) }

// set is the same for the backups that were read from one snapshot.
func (b Backup) set() string {
	if b.Group != nil {
		return b.Group.ID
	}
	return b.ID
}

func (b Backup) snapshot() restic.Snapshot {
	return restic.Snapshot{ID: b.ID, Paths: []string{"/" + b.fileName()}}
}

func backupOf(snapshot restic.Snapshot) (Backup, error) {
	for _, tag := range snapshot.Tags {
		encoded, isRecord := strings.CutPrefix(tag, recordTag)
		if !isRecord {
			continue
		}
		b := Backup{ID: snapshot.ID}
		text, err := base64.StdEncoding.DecodeString(encoded)
		if err == nil {
			err = json.Unmarshal(text, &b.Record)
		}
		switch {
		case b.Version > recordVersion:
			return Backup{}, fmt.Errorf("its record has version %d, and this release reads version %d: upgrade Lunar", b.Version, recordVersion)
		case err != nil || b.Version != recordVersion || b.SizeBytes <= 0:
			return Backup{}, errors.New("its record cannot be read")
		}
		return b, nil
	}
	return Backup{}, errors.New("it has no record")
}

package migrate

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/lunar-csi/lunar/internal/base/report"
	"github.com/lunar-csi/lunar/internal/ops/importer"
	"github.com/lunar-csi/lunar/internal/ops/migrate/source"
	"github.com/lunar-csi/lunar/internal/ops/swap"
)

const (
	noCHAP      = "the old driver used CHAP, and Lunar will not unless you give --chap-secret"
	savedPolicy = "--apply needs its policy to be Retain, or its old driver could still delete it: " +
		"set that in its old cluster, if that still runs, and in the saved YAML"
)

// specFor says how Lunar is to use the volume. The name is known only once the volume is found.
func (r *run) specFor(pv *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim, old *source.Volume) (importer.Spec, error) {
	s := importer.Spec{CHAPSecret: r.CHAPSecret}
	s.FormatIfBlank = r.FormatIfBlank
	if mode := pv.Spec.VolumeMode; mode != nil && *mode != corev1.PersistentVolumeFilesystem {
		s.Block = *mode == corev1.PersistentVolumeBlock
		if !s.Block {
			return s, fmt.Errorf("its volumeMode is %.32q: want Filesystem or Block", *mode)
		}
	}
	switch {
	case s.Block:
	case s.FormatIfBlank:
		s.FSType = cmp.Or(old.FSType, old.DefaultFSType)
	default:
		// A default can be changed where no PersistentVolume shows it. Left empty, the node mounts what it finds.
		s.FSType = old.FSType
	}
	for _, mode := range pv.Spec.AccessModes {
		short, err := importer.ShortMode(string(mode))
		if err != nil {
			return s, err
		}
		s.AccessModes = append(s.AccessModes, short)
	}
	switch ref := pv.Spec.ClaimRef; {
	case claim != nil:
		s.Claim = importer.ClaimRef(claim.Namespace, claim.Name)
	case ref != nil:
		s.Claim = importer.ClaimRef(ref.Namespace, ref.Name)
		// The UID keeps a released volume from a new claim of the old name. Saved YAML may merely lack the claim.
		if r.Cluster != nil || outlivedClaim(pv) || r.inventory.hasClaim(ref) {
			s.Claim.UID = ref.UID
		}
	}
	return s, s.Check()
}

// replacement returns Lunar's PersistentVolume, and what the user should know of it.
func (r *run) replacement(old *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim, v importer.Volume, s importer.Spec) (*corev1.PersistentVolume, []string) {
	var notes []string
	note := func(applies bool, format string, args ...any) {
		if applies {
			notes = append(notes, fmt.Sprintf(format, args...))
		}
	}
	pv := v.PersistentVolume(s)
	pv.Labels, pv.Annotations[originAnnotation] = maps.Clone(old.Labels), old.Name
	if gid, ok := old.Annotations[gidAnnotation]; ok {
		pv.Annotations[gidAnnotation] = gid
	}
	pv.Spec.StorageClassName, pv.Spec.MountOptions = swap.ClassOf(old), slices.Clone(old.Spec.MountOptions)
	if options := old.Annotations[corev1.MountOptionAnnotation]; options != "" {
		pv.Spec.MountOptions = strings.Split(options, ",")
	}

	// With less, a claim that a StatefulSet makes again would not fit it, and would get an empty volume.
	if stated := old.Spec.Capacity.Storage(); stated.Value() > v.SizeBytes {
		pv.Spec.Capacity[corev1.ResourceStorage] = *stated
		note(true, "it says %s, and has only %s on the array: growing the claim makes them agree", stated, report.Bytes(v.SizeBytes))
	}
	if claim != nil {
		wanted := claim.Spec.Resources.Requests.Storage()
		note(wanted.Cmp(*pv.Spec.Capacity.Storage()) > 0, "the claim asks for %s, so Lunar will grow the volume", wanted)
	}
	if pv.Spec.NodeAffinity == nil {
		pv.Spec.NodeAffinity = old.Spec.NodeAffinity.DeepCopy()
		note(pv.Spec.NodeAffinity != nil, "it keeps its node affinity, as the array has no topology: keep those labels on the nodes")
	}
	if policy := old.Spec.PersistentVolumeReclaimPolicy; policy == corev1.PersistentVolumeReclaimDelete {
		note(r.Cluster != nil, "its reclaim policy changes from Delete to Retain")
		note(r.Cluster == nil, savedPolicy)
	}
	note(old.Spec.VolumeAttributesClassName != nil, "it loses its VolumeAttributesClass, which is the old driver's")
	note(old.Annotations[importer.ProvisionedBy] == "", "it was not provisioned: in any manifest that holds it, replace it with %s", pv.Name)
	return pv, notes
}

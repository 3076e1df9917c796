package source

import (
	"regexp"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/lunar-csi/lunar/internal/csiargs"
)

var ociDriver = regexp.MustCompile(`^blockvolume\.csi\.oraclecloud\.com$`)

var ociCSI = &Source{
	Name: "oci-csi", ArrayType: "oci",
	volume: ociVolume, provisioner: ociDriver,
	class:   func(c *Class, o options) { c.Notes = append(c.Notes, attachmentNotes(o)...) },
	renamed: map[string]string{"vpusPerGB": "vpusPerGB", "kms-key-id": "kmsKeyID"},
	spent:   []string{"attachment-type", "needResize", "newSize"},
}

func ociVolume(pv *corev1.PersistentVolume, _ *corev1.PersistentVolumeClaim) *Volume {
	csi := csiOf(pv, ociDriver)
	if csi == nil {
		return nil
	}
	return &Volume{Names: []string{csi.VolumeHandle}, DefaultFSType: csiargs.Ext4, Notes: attachmentNotes(csi.VolumeAttributes)}
}

func attachmentNotes(o options) []string {
	if strings.EqualFold(o.get("attachment-type"), "paravirtualized") {
		return []string{"cannot translate attachment-type paravirtualized: Lunar attaches over iSCSI, without in-transit encryption"}
	}
	return nil
}

package kubesim

import (
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/lunar-csi/lunar/internal/csi/ids"
)

type fields = map[string]any

func field(o *unstructured.Unstructured, path ...string) string {
	value, _, _ := unstructured.NestedString(o.Object, path...)
	return value
}

func custom(kind schema.GroupVersionKind, namespace, name string, spec fields) *unstructured.Unstructured {
	o := &unstructured.Unstructured{Object: fields{"spec": spec}}
	o.SetGroupVersionKind(kind)
	o.SetNamespace(namespace)
	o.SetName(name)
	return o
}

// Snapshot returns a VolumeSnapshot of a claim.
func Snapshot(namespace, name, claim string) *unstructured.Unstructured {
	return custom(snapshots, namespace, name, fields{"source": fields{"persistentVolumeClaimName": claim}})
}

// Snapshots returns what each VolumeSnapshot in a namespace holds, by its name.
func (c *Cluster) Snapshots(namespace string) map[string]*Disk {
	disks := map[string]*Disk{}
	for _, snapshot := range all[*unstructured.Unstructured](c, snapshots) {
		if snapshot.GetNamespace() != namespace {
			continue
		}
		disks[snapshot.GetName()] = nil
		if content := get[*unstructured.Unstructured](c, contents, "", field(snapshot, "status", "boundVolumeSnapshotContentName")); content != nil {
			disks[snapshot.GetName()] = c.Disks[field(content, "status", "snapshotHandle")]
		}
	}
	return disks
}

func (c *Cluster) syncSnapshots() {
	for _, snapshot := range all[*unstructured.Unstructured](c, snapshots) {
		if snapshot.Object["status"] == nil {
			snapshot.Object["status"] = c.takeSnapshot(snapshot)
			c.store(snapshot)
		}
	}
	for _, content := range all[*unstructured.Unstructured](c, contents) {
		owner := get[*unstructured.Unstructured](c, snapshots, field(content, "spec", "volumeSnapshotRef", "namespace"), field(content, "spec", "volumeSnapshotRef", "name"))
		if owner == nil && field(content, "spec", "deletionPolicy") == "Delete" {
			delete(c.Disks, field(content, "status", "snapshotHandle"))
			c.remove(content)
		}
	}
}

// takeSnapshot returns the snapshot's status.
func (c *Cluster) takeSnapshot(snapshot *unstructured.Unstructured) fields {
	content := get[*unstructured.Unstructured](c, contents, "", field(snapshot, "spec", "source", "volumeSnapshotContentName"))
	if content == nil {
		_, pv, disk := c.Bound(snapshot.GetNamespace(), field(snapshot, "spec", "source", "persistentVolumeClaimName"))
		array := arrayOf(pv.Spec.CSI.VolumeHandle)
		if refusal := c.Refusals[array]; refusal != "" {
			return fields{"error": fields{"message": "Failed to check and update snapshot content: " + refusal}}
		}
		id := ids.ID{Array: array, Handle: "snapshot-" + c.next()}.String()
		c.Disks[id] = &Disk{disk.Data}
		content = custom(contents, "", "content-"+c.next(), fields{
			"driver": ids.DriverName, "deletionPolicy": "Delete", "sourceVolumeMode": string(*pv.Spec.VolumeMode), "source": fields{"snapshotHandle": id},
		})
		require.NoError(c.t, c.create(content))
	}
	content.Object["spec"].(fields)["volumeSnapshotRef"] = fields{"namespace": snapshot.GetNamespace(), "name": snapshot.GetName(), "uid": string(snapshot.GetUID())}
	content.Object["status"] = fields{"snapshotHandle": field(content, "spec", "source", "snapshotHandle"), "restoreSize": int64(1 << 30)}
	c.store(content)
	return fields{"readyToUse": true, "boundVolumeSnapshotContentName": content.GetName()}
}

package migrate

import (
	"context"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lunar-csi/lunar/internal/fleet"
	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/test/agenttest"
)

func TestOnlyAskingAllowsAFormat(t *testing.T) {
	w := newDoryWorld(t)
	csi := w.succeed(func(o *Options) { o.FormatIfBlank = true }).Items[0].NewVolume.Spec.CSI
	assert.Equal(t, "true", csi.VolumeAttributes["formatIfBlank"])
	assert.Equal(t, "xfs", csi.FSType)
}

func TestRefusals(t *testing.T) {
	option := func(key, value string) func(*Inventory) {
		return func(in *Inventory) { in.volumes[0].Spec.FlexVolume.Options[key] = value }
	}
	hpe := func(handle string, attributes map[string]string) func(*Inventory) {
		return func(in *Inventory) {
			in.volumes[0].Spec.PersistentVolumeSource = corev1.PersistentVolumeSource{
				CSI: &corev1.CSIPersistentVolumeSource{Driver: "csi.hpe.com", VolumeHandle: handle, VolumeAttributes: attributes},
			}
		}
	}
	twin := func(edit func(*Inventory)) func(*Inventory) {
		return func(in *Inventory) {
			second := in.volumes[0].DeepCopy()
			second.Name, second.UID, second.Spec.ClaimRef = "twin", "twin", nil
			edit(in)
			in.volumes = append(in.volumes, *second)
		}
	}
	for says, c := range map[string]struct {
		objects func(*Inventory)
		world   func(*world)
	}{
		"pod db-0 uses the claim": {world: (*world).addPod},
		"delete VolumeAttachment stale": {world: func(w *world) {
			w.add("volumeattachments", &storagev1.VolumeAttachment{
				ObjectMeta: metav1.ObjectMeta{Name: "stale"},
				Spec:       storagev1.VolumeAttachmentSpec{Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: new("sql-7c1e")}},
			})
		}},
		"still attached to node worker": {world: func(w *world) {
			w.add("nodes", &corev1.Node{
				ObjectMeta: metav1.ObjectMeta{Name: "worker"},
				Status:     corev1.NodeStatus{VolumesAttached: []corev1.AttachedVolume{{Name: "flexvolume-hpe.com/nimble/sql-7c1e"}}},
			})
		}},
		"in use by iqn.x:host":                {world: func(w *world) { w.arrays["nimble"].connected = []string{"iqn.x:host"} }},
		"open to old iqn.2020-01.example:old": {world: (*world).grantIdleHost},
		`belongs to cluster "staging"`: {world: func(w *world) {
			_, err := w.arrays["nimble"].Import(w.t.Context(), array.ImportRequest{Handle: w.onArray().Handle, Labels: array.Labels{Cluster: "staging"}})
			require.NoError(w.t, err)
		}},
		"rename the wrong one":                            {world: func(w *world) { w.arrays["nimble"].add("sql-7c1e") }},
		`no volume named "other.docker" or "other"`:       {objects: option("name", "other")},
		`filesystem is "btrfs"`:                           {objects: option("filesystem", "btrfs")},
		"option chapPassword looks like a secret":         {objects: option("chapPassword", "hunter2")},
		"hostEncryption":                                  {objects: hpe(doryName, map[string]string{"hostEncryption": "true"})},
		"speaks only iSCSI":                               {objects: hpe(doryName, map[string]string{"accessProtocol": "fc"})},
		"no volume with the ID":                           {objects: hpe(strings.Repeat("0", 42), nil)},
		"PersistentVolumes sql-7c1e and twin are one":     {objects: twin(func(*Inventory) {})},
		"sql-7c1e and twin are one volume on the array: ": {objects: twin(hpe(doryName, nil))},
		`volumeMode is "block"`:                           {objects: func(in *Inventory) { in.volumes[0].Spec.VolumeMode = new(corev1.PersistentVolumeMode("block")) }},
		"ReadWriteMany filesystem":                        {objects: func(in *Inventory) { in.volumes[0].Spec.AccessModes[0] = corev1.ReadWriteMany }},
		"finalizer example.com/backup holds the claim":    {objects: func(in *Inventory) { in.claims[0].Finalizers = []string{"example.com/backup"} }},
		"finalizer example.com/backup holds the Persist":  {objects: func(in *Inventory) { in.volumes[0].Finalizers = []string{"example.com/backup"} }},
		"it is being deleted":                             {objects: func(in *Inventory) { in.claims[0].DeletionTimestamp = new(metav1.Now()) }},
		"is not bound to it yet":                          {objects: func(in *Inventory) { in.claims[0].Status.Phase = corev1.ClaimPending }},
		"its driver may be deleting it":                   {objects: func(in *Inventory) { in.claims = nil }},
		"no array of type ceph": {objects: func(in *Inventory) {
			in.volumes[0].Spec.FlexVolume = &corev1.FlexPersistentVolumeSource{Driver: "rook.io/rook", Options: map[string]string{"pool": "rbd"}}
		}},
	} {
		t.Run(says, func(t *testing.T) {
			w := newDoryWorld(t, func(in *Inventory) {
				if c.objects != nil {
					c.objects(in)
				}
			})
			if c.world != nil {
				c.world(w)
			}
			before := w.state()
			report := w.run(apply)
			assert.Error(t, report.Err())
			assert.Equal(t, Refused, report.Items[0].Status)
			assert.Contains(t, report.Items[0].Reason, says)
			assert.NotContains(t, report.Items[0].Reason, "hunter2")
			assert.Empty(t, w.writes())
			assert.Equal(t, before, w.state())
			files, err := os.ReadDir(w.options.Journal)
			require.NoError(t, err)
			assert.Empty(t, files)
		})
	}
}

func (w *world) grantIdleHost() {
	host := array.Host{Name: "old", IQN: "iqn.2020-01.example:old"}
	_, err := w.arrays["nimble"].Grant(w.t.Context(), w.onArray().Handle, array.GrantRequest{Grant: array.Grant{Host: host}})
	require.NoError(w.t, err)
}

func TestIdleAccessEndsOnlyWithConsent(t *testing.T) {
	w := newDoryWorld(t)
	w.grantIdleHost()
	report := w.succeed(apply, func(o *Options) { o.RevokeIdle = true })
	assert.Contains(t, report.Items[0].Notes, "the import ends the access of old iqn.2020-01.example:old")
	assert.Empty(t, w.onArray().Grants)
}

func TestAVolumeThatAnotherClusterTookMeanwhileIsLeftAlone(t *testing.T) {
	w := newDoryWorld(t)
	report := w.run(apply, atStep("take the volume over", func() {
		_, err := w.arrays["nimble"].Import(t.Context(), array.ImportRequest{Handle: w.onArray().Handle, Labels: array.Labels{Cluster: "staging"}})
		require.NoError(t, err)
	}))
	assert.Contains(t, report.Items[0].Reason, `now belongs to cluster "staging"`)
	assert.Equal(t, "staging", w.onArray().Labels.Cluster)
}

func TestEveryArrayOfTheTypeMustAnswer(t *testing.T) {
	w := newWorld(t, "nimble", "nimble2")
	w.load("testdata/dory.yaml")
	w.arrays["nimble2"].add(doryName)
	report := w.succeed()
	assert.Equal(t, "nimble2", report.Items[0].Array)
	assert.Equal(t, "nimble2", report.Items[1].NewClass.Parameters["array"])

	w.arrays["nimble"].add(doryName)
	assert.Contains(t, w.run().Items[0].Reason, "choose the array with --array")
	assert.Equal(t, "nimble2", w.succeed(func(o *Options) { o.Array = o.Config.Fleet().Arrays()[1] }).Items[0].Array)

	w.arrays["nimble"].mock.OnRequest(func(*http.Request) agenttest.Fault { return agenttest.Fault{Fail: array.ErrDenied} })
	assert.Contains(t, w.run().Items[0].Reason, "on array nimble:")
}

func TestDorysFSTypeNeverReachedTheVolume(t *testing.T) {
	w := newDoryWorld(t, func(in *Inventory) { in.volumes[0].Spec.FlexVolume.FSType = "ext4" })
	assert.Empty(t, w.succeed().Items[0].NewVolume.Spec.CSI.FSType)
}

func TestAClassStaysWithVolumesThatArePassedOver(t *testing.T) {
	const driver = "org.democratic-csi.iscsi"
	w := newDoryWorld(t, func(in *Inventory) {
		in.classes[0].Provisioner = driver
		in.volumes[0].Spec.PersistentVolumeSource = corev1.PersistentVolumeSource{
			CSI: &corev1.CSIPersistentVolumeSource{Driver: driver, VolumeAttributes: map[string]string{"provisioner_driver": "zfs-generic-iscsi"}},
		}
	})
	report := w.succeed(apply)
	assert.Empty(t, report.Items)
	assert.Equal(t, []string{driver}, report.PassedOver)
}

func TestAVolumeMustFitItsPersistentVolume(t *testing.T) {
	// The volume has 9 GiB.
	for _, c := range []struct {
		name, capacity string
		fits           bool
	}{
		{doryName, "10G", true}, {doryName, "1Gi", true}, {doryName, "10Gi", false},
		{"sql-7c1e", "10G", true}, {"sql-7c1e", "9G", true}, {"sql-7c1e", "8Gi", false}, {"sql-7c1e", "500Gi", false},
	} {
		w := newWorld(t, "nimble")
		w.arrays["nimble"].add(c.name)
		w.load("testdata/dory.yaml", func(in *Inventory) {
			in.volumes[0].Spec.Capacity[corev1.ResourceStorage] = resource.MustParse(c.capacity)
		})
		if item := w.run().Items[0]; c.fits {
			assert.Equal(t, Ready, item.Status, c)
		} else {
			assert.Contains(t, item.Reason, "may be another volume", c)
		}
	}
}

func TestNoVolumeMovesWhileATwinCannotBeRuledOut(t *testing.T) {
	w := newDoryWorld(t, func(in *Inventory) { in.volumes = append(in.volumes, hpeVolume("other", "unanswered")) })
	w.arrays["nimble"].mock.OnRequest(func(r *http.Request) agenttest.Fault {
		if strings.Contains(r.URL.String(), "unanswered") {
			return agenttest.Fault{Fail: array.ErrDenied}
		}
		return agenttest.Fault{}
	})
	report := w.run(apply, func(o *Options) { o.Only = []string{"sql-7c1e"} })
	assert.Contains(t, report.Items[0].Reason, "whether PersistentVolume other is the same volume")
	assert.Empty(t, w.writes())
}

type notesOfLoss struct{ fleet.SerialMemory }

func (*notesOfLoss) Losses(context.Context) ([]fleet.Loss, error) {
	return []fleet.Loss{{Array: "nimble", Declared: time.Now()}}, nil
}

func TestALostArrayNeedNotAnswer(t *testing.T) {
	w := newWorld(t, "nimble", "nimble2")
	w.options.Config.Fleet().KeepSerialsIn(&notesOfLoss{})
	w.load("testdata/dory.yaml")
	w.arrays["nimble2"].add(doryName)
	report := w.succeed()
	assert.Equal(t, "nimble2", report.Items[0].Array)
	assert.Equal(t, "nimble2", report.Items[1].NewClass.Parameters["array"])
	assert.Contains(t, w.run(func(o *Options) { o.Array = o.Config.Fleet().Arrays()[0] }).Items[0].Reason, "declared lost")
}

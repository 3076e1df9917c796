package backup

import (
	"encoding/base64"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/internal/driver/events"
	"github.com/lunar-csi/lunar/internal/ops/backup/restic"
)

func goldenRecord(t *testing.T) Record {
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{
		Namespace: "shop", Name: "data", UID: "0b9a6c1e", Labels: map[string]string{"app": "db", GroupLabel: "db"},
		Annotations: map[string]string{
			"example.com/owner": "sales, and $(TEAM)", ids.DriverName + "/failover": "false",
			"pv.kubernetes.io/bind-completed": "yes", "volume.kubernetes.io/selected-node": "n1", events.LastBackupAnnotation: "never",
		},
	}}
	claim.Spec.AccessModes, claim.Spec.VolumeAttributesClassName = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOncePod}, new("guarded")
	claim.Spec.Resources.Requests = corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1G")}
	pv := &corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{StorageClassName: "encrypted", MountOptions: []string{"noatime"}}}
	pv.Spec.CSI = &corev1.CSIPersistentVolumeSource{
		Driver: ids.DriverName, FSType: "xfs", VolumeAttributes: map[string]string{"encryption": "luks2", "formatIfBlank": "true"},
		NodeStageSecretRef: &corev1.SecretReference{Namespace: "lunar", Name: "luks"},
	}
	record, err := recordOf("prod", claim, pv)
	require.NoError(t, err)
	record.Time, record.SizeBytes, record.Group = epoch, 1<<30, &Group{Name: "db", ID: "K4ZT", Claims: []string{"data", "log"}}
	record.SectorBytes = 512
	return record
}

func TestTheRecordKeepsItsFormat(t *testing.T) {
	golden, err := os.ReadFile("testdata/record-v1.json")
	require.NoError(t, err)
	record := goldenRecord(t)
	assert.JSONEq(t, string(golden), string(record.encode()))
	stored, err := backupOf(restic.Snapshot{ID: "id", Tags: []string{"a user's", "lunar-record=" + base64.StdEncoding.EncodeToString(golden)}})
	require.NoError(t, err)
	assert.Equal(t, Backup{"id", record}, stored)

	assert.Equal(t, "1G", stored.newClaim(stored.Claim(), "").Spec.Resources.Requests.Storage().String(), "as the claim's manifest has it")

	names, err := os.ReadFile("testdata/names-v1.golden")
	require.NoError(t, err)
	assert.Equal(t, strings.Fields(string(names)), []string{
		stored.snapshot().Paths[0], record.tags()[0], record.tags()[1], recordTag,
		GroupLabel, snapshotLabel, events.LastBackupAnnotation, events.BackupFailedAnnotation, leaseName, unit{namespace: "shop", group: "db"}.id(),
	})
}

func TestARecordThatCannotBeTrustedIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		`{"version":2,"sizeBytes":"large"}`: "upgrade Lunar",
		`{"version":1}`:                     "cannot be read",
		`{"version":1,"sizeBytes":1`:        "cannot be read",
	} {
		_, err := backupOf(restic.Snapshot{Tags: []string{recordTag + base64.StdEncoding.EncodeToString([]byte(text))}})
		assert.ErrorContains(t, err, want, text)
	}
}

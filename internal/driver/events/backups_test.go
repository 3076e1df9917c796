package events

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// backupSeries returns each series as its name and its labels' values.
func backupSeries(t *testing.T, b *Backups) (series []string) {
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(b)
	families, err := registry.Gather()
	require.NoError(t, err)
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			words := []string{family.GetName()}
			for _, label := range metric.GetLabel() {
				words = append(words, label.GetValue())
			}
			series = append(series, strings.Join(words, " "))
		}
	}
	return series
}

func TestABackupThatFailsOrIsLate(t *testing.T) {
	inWorld(t, func(w *world) {
		claims := w.client.PersistentVolumeClaims("shop")
		claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{
			Name: "data", UID: "uid-imported", Labels: map[string]string{"backup": "true"}, CreationTimestamp: metav1.Now(),
		}}
		foreign, unchosen := claim.DeepCopy(), claim.DeepCopy()
		foreign.Name, foreign.UID = "foreign", "uid-foreign"
		unchosen.Name, unchosen.UID, unchosen.Labels = "unchosen", "uid-unchosen", nil
		w.bind("foreign", "another.example.com", "v1:san:b")
		w.bind("unchosen", "iscsi.lunar.csi", "v1:san:c")
		for _, c := range []*corev1.PersistentVolumeClaim{claim, foreign, unchosen} {
			_, err := claims.Create(w.Context(), c, metav1.CreateOptions{})
			require.NoError(w, err)
		}
		annotate := func(key string) {
			claim.Annotations = map[string]string{key: time.Now().Format(time.RFC3339)}
			_, err := claims.Update(w.Context(), claim, metav1.UpdateOptions{})
			require.NoError(w, err)
		}

		b := &Backups{Client: w.client, Selector: "backup=true", LateAfter: 90 * time.Second, Events: true}
		assert.Empty(w, backupSeries(w.T, b))
		w.pause = backupPause
		go b.Run(w.Context(), func() bool { return true })
		synctest.Wait()
		w.expect()
		assert.Empty(w, backupSeries(w.T, b), "a new claim has time for its first")

		annotate(BackupFailedAnnotation)
		w.expect("shop/uid-imported Warning BackupLate backup: there has been none for over 1m30s: " +
			"read the events of the CronJob lunar-backup, and the log of its last pod")
		assert.Equal(w, []string{"lunar_backup_finding data shop BackupFailed", "lunar_backup_finding data shop BackupLate"}, backupSeries(w.T, b))

		annotate(LastBackupAnnotation)
		w.expect("shop/uid-imported Normal Recovered backup: cleared: BackupLate")
		assert.Equal(w, []string{"lunar_backup_last_success_timestamp_seconds data shop"}, backupSeries(w.T, b))

		set(w, &w.down, true)
		w.expect()
		assert.Contains(w, backupSeries(w.T, b), "lunar_backup_finding data shop BackupLate", "time passes without the API too")
	})
}

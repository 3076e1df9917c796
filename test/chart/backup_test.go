package chart

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	rbacv1 "k8s.io/api/rbac/v1"
)

const backupValues = "--values=" + examplesDir + "values-backup.yaml"

func TestScheduledBackupsHaveAnAccountOfTheirOwn(t *testing.T) {
	off, on := render(t, "", snapshotAPI), render(t, "", snapshotAPI, backupValues)
	assert.NotContains(t, off, "CronJob/lunar-backup")
	assert.NotContains(t, off, "ServiceAccount/lunar-backup")
	for _, role := range []string{"ClusterRole/lunar-controller", "Role/lunar-controller"} {
		assert.Equal(t, off[role], on[role])
	}
	rules := slices.Concat(object[rbacv1.ClusterRole](t, on, "ClusterRole/lunar-backup").Rules, object[rbacv1.Role](t, on, "Role/lunar-backup").Rules)
	for _, rule := range rules {
		assert.NotContains(t, rule.Resources, "secrets")
	}

	cron := object[batchv1.CronJob](t, on, "CronJob/lunar-backup").Spec
	assert.Equal(t, "30 2 * * *", cron.Schedule)
	pod := cron.JobTemplate.Spec.Template.Spec
	assert.Equal(t, "lunar-backup", pod.ServiceAccountName)
	assert.Equal(t, []string{
		"backup", "--apply", "--all-namespaces", "--selector=iscsi.lunar.csi/backup=true", "--secret=lunar-backup", "--parallel=2",
		"--timeout=15m", "--verify=false", "--keep-daily=7", "--keep-monthly=6", "--keep-weekly=4",
	}, pod.Containers[0].Args)
	assert.Subset(t, controllerPod(t, on).Containers[0].Args, []string{"--backup-selector=iscsi.lunar.csi/backup=true", "--backup-late-after=26h"})
}

func TestWrongBackupValues(t *testing.T) {
	for key, values := range map[string]string{
		"backup.schedule":   `snapshots: {enabled: false}`,
		"backup.selector":   `backup: {selector: "a b"}`,
		"backup.keep.daily": `backup: {keep: {daily: -1}}`,
		"dayly":             `backup: {keep: {dayly: 1}}`,
		"backup.lateAfter":  `backup: {lateAfter: 2d}`,
	} {
		_, err := helm(t, "template", values, "--set=backup.schedule=@daily")
		require.Error(t, err, values)
		assert.Regexp(t, anySeparators(key), err.Error())
	}
}

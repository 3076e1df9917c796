//go:build kubernetes

package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/lunar-csi/lunar/internal/driver/events"
	"github.com/lunar-csi/lunar/internal/ops/backup"
	"github.com/lunar-csi/lunar/internal/ops/backup/restic/restictest"
	"github.com/lunar-csi/lunar/test/lab"
	"github.com/lunar-csi/lunar/test/lab/kube"
)

const (
	serverPassword     = "hunter2-of-the-server"
	repositoryPassword = "hunter2-of-the-repository"
	sumOfDisk          = "dd if=/dev/xvda bs=4M iflag=direct 2>/dev/null | md5sum"
)

// resticServer is rclone's, on the host. Each directory in it is a repository.
type resticServer struct {
	s            *scene
	dir, address string
}

func (s *scene) startResticServer(port int) *resticServer {
	s.Helper()
	r := &resticServer{s: s, dir: s.TempDir(), address: net.JoinHostPort(lab.Management.HostIP(), strconv.Itoa(port))}
	process := lab.Process(fmt.Sprint("restic-", port))
	require.NoError(s, process.Kill(s.Context()))
	require.NoError(s, process.Start("rclone", "serve", "restic", r.dir, "--config=", "--cache-objects=false",
		"--addr="+r.address, "--user=lunar", "--pass="+serverPassword))
	s.Cleanup(func() { assert.NoError(s, process.Kill(context.Background())) })
	s.await("the restic server", func() error {
		require.True(s, process.Running(), process.Tail(10))
		connection, err := s.lab.DialContext(s.Context(), "tcp", r.address)
		if err != nil {
			return err
		}
		return connection.Close()
	})
	return r
}

// secret makes one for a repository, and returns its name.
func (r *resticServer) secret(name, repository, password string) string {
	name = r.s.namespace + "-" + name
	r.s.kubectl("create", "secret", "generic", name, "--namespace", driverNamespace, "--from-literal=RESTIC_PASSWORD="+password+"\n",
		fmt.Sprintf("--from-literal=RESTIC_REPOSITORY=rest:http://lunar:%s@%s/%s", serverPassword, r.address, repository))
	r.s.Cleanup(func() { r.s.cleanUp("delete", "secret", name, "--namespace", driverNamespace) })
	return name
}

// snapshots returns the IDs of restic's, whether Lunar would list them or not.
func (r *resticServer) snapshots(repository string) (ids []string) {
	files, err := filepath.Glob(filepath.Join(r.dir, repository, "snapshots", "*"))
	require.NoError(r.s, err)
	for _, file := range files {
		ids = append(ids, filepath.Base(file))
	}
	return ids
}

func (r *resticServer) size() (bytes int64) {
	require.NoError(r.s, filepath.Walk(r.dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			bytes += info.Size()
		}
		return err
	}))
	return bytes
}

func (s *scene) requireNoBackupLeftovers() {
	s.Helper()
	s.requireNoLeftovers("restore")
	temporary := regexp.MustCompile(`(?m)/(backup|catalog)-.*$`)
	objects := s.kubectl("get", "jobs,pods,pvc,storageclasses,volumesnapshots,volumesnapshotcontents", "--namespace", driverNamespace, "--output=name")
	require.Empty(s, temporary.FindAllString(objects, -1))
	s.await("the backup's snapshots to go", func() error {
		left := s.kubectl("get", "volumesnapshots,volumegroupsnapshots", "--output=name")
		owners := s.kubectl("get", "volumesnapshotcontents,volumegroupsnapshotcontents", "--output=jsonpath={..namespace}")
		if left != "" || strings.Contains(owners, s.namespace) {
			return fmt.Errorf("there are %q, and contents of %q", left, owners)
		}
		return nil
	})
}

// runDatabases starts MariaDB on each claim, in a pod of the claim's name.
func (s *scene) runDatabases(claims ...string) {
	s.Helper()
	template := example[appsv1.StatefulSet](s, "statefulset.yaml").Spec.Template.Spec
	container := template.Containers[0]
	container.Image, container.ReadinessProbe, container.Env = kube.MariaDBImage, nil, nil
	for i, claim := range claims {
		pod := on(s.lab.Nodes()[i], s.newPod(claim))
		pod.Spec.SecurityContext, pod.Spec.Containers = template.SecurityContext, []corev1.Container{container}
		pod.Spec.Volumes, pod.Spec.TerminationGracePeriodSeconds = []corev1.Volume{claimVolume("data", claim)}, new(int64(1))
		s.apply(pod)
	}
	for _, claim := range claims {
		s.awaitDatabase(claim)
	}
}

func (s *scene) suspendSchedule(suspend bool) {
	s.kubectl("patch", "cronjob/lunar-backup", "--namespace", driverNamespace, "--patch", fmt.Sprintf(`{"spec":{"suspend":%t}}`, suspend))
}

func (s *scene) awaitScheduledRun(job string) {
	s.await("the scheduled backup to end", func() error {
		for _, pod := range s.pods(driverNamespace, "job-name="+job) {
			if pod.Status.Phase == corev1.PodFailed {
				s.Fatal(s.kubectl("logs", "--namespace", driverNamespace, pod.Name))
			}
		}
		if active := s.kubectl("get", "cronjob/lunar-backup", "--namespace", driverNamespace, "--output=jsonpath={.status.active}"); active != "" {
			return errors.New(active)
		}
		return nil
	})
}

// letScheduleRunOnce goes by a schedule of every minute.
func (s *scene) letScheduleRunOnce() {
	s.Helper()
	s.suspendSchedule(false)
	var job string
	s.await("the schedule to start a backup", func() error {
		active := s.kubectl("get", "cronjob/lunar-backup", "--namespace", driverNamespace, "--output=jsonpath={.status.active[*].name}")
		job, _, _ = strings.Cut(active, " ")
		if job == "" {
			return errors.New("none is active")
		}
		return nil
	})
	s.suspendSchedule(true)
	s.awaitScheduledRun(job)
	log := s.kubectl("logs", "--namespace", driverNamespace, "job/"+job)
	s.Log(log)
	assert.NotContains(s, log, "hunter2")
}

func (s *scene) controllerMetrics() string {
	return s.kubectl("get", "--raw", "/api/v1/namespaces/"+driverNamespace+"/pods/"+s.leader()+":9742/proxy/metrics")
}

// testDisaster has two databases in one group, one of them encrypted.
func (e *environment) testDisaster(t *testing.T) {
	s, elsewhere := e.newScene(t), e.newScene(t)
	o, server := s.newOperator(), s.startResticServer(8101)
	secret := server.secret("restic", "prod", restictest.Password)
	restictest.Init(t, filepath.Join(server.dir, "prod"))
	d := s.addDoomedArray(s.poolValues())
	defer d.remove()

	s.kubectl("create", "secret", "generic", "luks", "--from-literal=luksPassphrase=replace-this-passphrase")
	s.addImmediateClass(d.Name+"-luks", map[string]string{
		"array": d.Name, "encryption": "luks2",
		"csi.storage.k8s.io/node-stage-secret-name": "luks", "csi.storage.k8s.io/node-stage-secret-namespace": s.namespace,
	})
	databases := []string{"plain", "encrypted"}
	s.apply(s.newSizedClaim("plain", d.class, "128Mi"), s.newSizedClaim("encrypted", d.Name+"-luks", "128Mi"))
	s.kubectl("label", "pvc", "--all", "iscsi.lunar.csi/backup=true", backup.GroupLabel+"=databases")
	s.kubectl("annotate", "pvc", "plain", events.LastBackupAnnotation+"="+time.Now().Add(-48*time.Hour).Format(time.RFC3339))
	s.runDatabases(databases...)
	for _, pod := range databases {
		s.sql(pod, `CREATE TABLE ledger (n INT PRIMARY KEY, hash CHAR(64)) ENGINE=InnoDB;
			INSERT INTO ledger SELECT seq, SHA2(seq, 256) FROM seq_1_to_500; SET GLOBAL event_scheduler = ON;
			CREATE EVENT writer ON SCHEDULE EVERY 1 SECOND DO INSERT INTO ledger SELECT MAX(n) + 1, SHA2(MAX(n) + 1, 256) FROM ledger`)
	}
	s.awaitWarning("plain", "backup: there has been none for over 26h")
	assert.Contains(t, s.controllerMetrics(), `lunar_backup_finding{claim="plain",claim_namespace="`+s.namespace+`",reason="BackupLate"} 1`)

	s.suspendSchedule(true)
	defer s.suspendSchedule(true)
	s.install(d.entry(), s.poolValues(), fmt.Sprintf(`backup: {schedule: "* * * * *", secret: %s, keep: {last: 1, daily: 0, weekly: 0}}`, secret))
	s.letScheduleRunOnce()
	first := server.snapshots("prod")
	require.Len(t, first, 2)
	committed := map[string]int{}
	for _, pod := range databases {
		committed[pod], _ = strconv.Atoi(s.sql(pod, "SELECT COUNT(*) FROM ledger"))
		require.Greater(t, committed[pod], 500, "the database is writing")
	}
	s.letScheduleRunOnce()
	require.Len(t, server.snapshots("prod"), 2)
	for _, id := range first {
		assert.NotContains(t, server.snapshots("prod"), id, "it has expired")
	}
	s.requireNoBackupLeftovers()
	assert.Regexp(t, `lunar_backup_last_success_timestamp_seconds{claim="encrypted",claim_namespace="`+s.namespace, s.controllerMetrics())
	assert.NotContains(t, s.controllerMetrics(), `claim_namespace="`+s.namespace+`",reason=`)
	server.requireCiphertext("prod", "/"+s.namespace+"_encrypted.img")

	d.destroyAndDeclareLost("pod/plain", "pod/encrypted", "pvc/plain", "pvc/encrypted")
	o.run("restore", s.namespace+"/plain", s.namespace+"/encrypted", "--secret", secret, "--to-namespace", elsewhere.namespace, "--to-class", "immediate", "--apply")
	elsewhere.runDatabases(databases...)
	for _, pod := range databases {
		intact := fmt.Sprintf("%[1]d %[1]d", committed[pod])
		assert.Equal(t, intact, elsewhere.sql(pod, fmt.Sprint(countRows, " WHERE n <= ", committed[pod])), pod)
		assert.Empty(t, elsewhere.volumeField(pod, ".spec.csi.volumeAttributes.formatIfBlank"))
		used := elsewhere.volumeOnArray(pod).UsedBytes
		assert.True(t, used > 0 && used < 96<<20, "%s takes %d bytes, and should be thin", pod, used)
	}
	assert.Equal(t, "luks2", elsewhere.volumeField("encrypted", ".spec.csi.volumeAttributes.encryption"))
	s.requireNoBackupLeftovers()
}

// requireCiphertext reads a backup as the manual says to without Lunar.
func (r *resticServer) requireCiphertext(repository, file string) {
	dump := exec.CommandContext(r.s.Context(), "restic", "dump", "--no-cache", "--no-lock", "--path", file, "latest", file)
	dump.Env = []string{"RESTIC_REPOSITORY=" + filepath.Join(r.dir, repository), "RESTIC_PASSWORD=" + restictest.Password}
	image, err := dump.Output()
	require.NoError(r.s, err)
	require.Len(r.s, image, 128<<20)
	assert.Equal(r.s, "LUKS", string(image[:4]))
	assert.False(r.s, strings.Contains(string(image), "ledger"))
}

// holdRaw starts a pod that has the claim "disk" at /dev/xvda.
func (s *scene) holdRaw(node *lab.VM) string {
	pod := on(node, s.examplePod("raw-block.yaml"))
	s.apply(pod)
	s.awaitRunning(pod.Name)
	return pod.Name
}

func (s *scene) newRawClaim(size string) *corev1.PersistentVolumeClaim {
	claim := s.newSizedClaim("disk", "immediate", size)
	claim.Spec.VolumeMode = new(corev1.PersistentVolumeBlock)
	return claim
}

// killJobWhileItReads deletes the pod of a backup that is halfway.
func (o *operator) killJobWhileItReads(args ...string) {
	o.Helper()
	killed := false
	_, err := o.execute(func(line string) bool {
		if !killed && strings.Contains(line, ": read ") {
			killed = true
			for _, pod := range o.pods(driverNamespace, "job-name") {
				if strings.HasPrefix(pod.Name, "backup-") {
					o.kubectl("delete", "pod", "--namespace", driverNamespace, pod.Name, "--grace-period=1", "--wait=false")
				}
			}
		}
		return false
	}, args...)
	require.True(o, killed)
	require.EqualError(o, err, "exit status 1")
}

// testChangesAndKills has 256 MiB that do not compress, and then changes 1% of them in one run.
func (e *environment) testChangesAndKills(t *testing.T) {
	s, elsewhere := e.newScene(t), e.newScene(t)
	o, server := s.newOperator(), s.startResticServer(8102)
	secret := server.secret("restic", "prod", repositoryPassword)
	backUp := []string{"backup", s.namespace + "/disk", "--secret", secret, "--apply"}
	s.apply(s.newRawClaim("256Mi"))
	pod := s.holdRaw(e.lab.Node2)
	s.shell(pod, "dd if=/dev/urandom of=/dev/xvda bs=1M count=256 iflag=fullblock conv=fsync")

	o.killJobWhileItReads(backUp...)
	assert.Empty(t, server.snapshots("prod"), "half a volume is no backup")
	s.awaitWarning("disk", "pod was deleted")
	s.requireNoBackupLeftovers()

	empty := server.size()
	o.run(backUp...)
	first := server.size() - empty
	t.Logf("beside that, dd: %s", s.shell(pod, "exec 2>&1; time dd if=/dev/xvda of=/dev/null bs=4M iflag=direct"))
	s.shell(pod, "dd if=/dev/urandom of=/dev/xvda bs=4k seek=25000 count=656 iflag=fullblock conv=fsync")
	want := s.shell(pod, sumOfDisk)

	_, err := o.execute(func(line string) bool { return strings.Contains(line, ": read ") }, backUp...)
	require.EqualError(t, err, "signal: killed")
	o.run(backUp...)
	second := server.size() - empty - first
	t.Logf("the first backup uploaded %d bytes, and the second %d: %.1f%%", first, second, 100*float64(second)/float64(first))
	assert.LessOrEqual(t, second, first/20)
	s.requireNoBackupLeftovers()

	o.runKilled(func(string) {}, "restore", s.namespace+"/disk", "--secret", secret, "--to-namespace", elsewhere.namespace, "--apply")
	assert.Equal(t, want, elsewhere.shell(elsewhere.holdRaw(e.lab.Node2), sumOfDisk))
	s.requireNoBackupLeftovers()
}

// testKilledBackups writes between the kills, so that the snapshot of a killed run cannot pass for the last one.
func (e *environment) testKilledBackups(t *testing.T) {
	s, elsewhere := e.newScene(t), e.newScene(t)
	o, server := s.newOperator(), s.startResticServer(8104)
	secret := server.secret("restic", "prod", restictest.Password)
	restictest.Init(t, filepath.Join(server.dir, "prod"))
	backUp := []string{"backup", s.namespace + "/disk", "--secret", secret, "--keep-last", "1", "--apply"}
	s.apply(s.newRawClaim("16Mi"))
	pod := s.holdRaw(e.lab.Node1)

	for _, step := range []string{
		`^waiting for the Job to start`, `: taking a snapshot`, `: waiting for the Job to start`, `: backup \w+: read `, `^Backups removed`,
	} {
		_, err := o.execute(regexp.MustCompile(step).MatchString, backUp...)
		require.EqualError(t, err, "signal: killed", step)
		s.shell(pod, "dd if=/dev/urandom of=/dev/xvda bs=1M count=1 iflag=fullblock conv=fsync")
	}
	o.run(backUp...)
	assert.Len(t, server.snapshots("prod"), 1)
	s.requireNoBackupLeftovers()

	o.run("restore", s.namespace+"/disk", "--secret", secret, "--to-namespace", elsewhere.namespace, "--apply")
	assert.Equal(t, s.shell(pod, sumOfDisk), elsewhere.shell(elsewhere.holdRaw(e.lab.Node1), sumOfDisk))
}

func (e *environment) testBadRepositories(t *testing.T) {
	s := e.newScene(t)
	o, server, claim := s.newOperator(), s.startResticServer(8103), s.namespace+"/disk"
	good := server.secret("good", "prod", repositoryPassword)
	s.apply(s.newRawClaim("16Mi"))
	pod := s.holdRaw(e.lab.Node1)
	s.shell(pod, "dd if=/dev/urandom of=/dev/xvda bs=1M count=8 iflag=fullblock conv=fsync")
	volume := s.volumeOf("disk")
	refused := func(why string, args ...string) {
		t.Helper()
		output := o.refused(append(args, claim, "--apply")...)
		assert.Regexp(t, why, output)
		assert.NotContains(t, output, "hunter2")
		assert.Equal(t, volume, s.volumeOf("disk"))
		assert.Equal(t, "Delete", s.volumeField("disk", ".spec.persistentVolumeReclaimPolicy"))
		s.requireNoBackupLeftovers()
	}
	o.run("backup", claim, "--secret", good, "--verify", "--apply")
	refused("password is wrong", "backup", "--secret", server.secret("wrong", "prod", "hunter2-mistyped"))
	s.awaitWarning("disk", "password is wrong")

	small := filepath.Join(server.dir, "small")
	require.NoError(t, os.Mkdir(small, 0o700))
	require.NoError(t, syscall.Mount("tmpfs", small, "tmpfs", 0, "size=2m"))
	t.Cleanup(func() { assert.NoError(t, syscall.Unmount(small, syscall.MNT_DETACH)) })
	refused("full", "backup", "--secret", server.secret("full", "small", repositoryPassword))
	assert.Empty(t, server.snapshots("small"))

	refused(pod, "restore", "--secret", good)
	s.kubectl("delete", "pod", pod)
	pack := restictest.LargestPack(t, filepath.Join(server.dir, "prod"))
	intact := s.readFile(pack)
	restictest.Damage(t, pack)
	refused("cannot be read.*damaged", "restore", "--secret", good)

	require.NoError(t, os.WriteFile(pack, []byte(intact), 0o600))
	o.run("restore", claim, "--secret", good, "--apply")
	assert.NotEqual(t, volume, s.volumeOf("disk"))
	s.awaitField(volume, ".spec.persistentVolumeReclaimPolicy", "Retain")
}

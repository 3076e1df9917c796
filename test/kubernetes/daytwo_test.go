//go:build kubernetes

package kubernetes

import (
	"bufio"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/test/lab"
	"github.com/lunar-csi/lunar/test/lab/kube"
)

// TestDayTwo runs the runbook's commands, with only a kubeconfig.
func TestDayTwo(t *testing.T) {
	e := setUp(t)
	s := e.newScene(t)
	s.install(s.poolValues())
	t.Run("RevertMoveRepair", e.testRevertMoveRepair)
	t.Run("FullTarget", e.testFullTarget)
	t.Run("MoveRawBlock", e.testMoveRawBlock)
	t.Run("EncryptedXFS", e.testEncryptedXFS)
	t.Run("BadRepositories", e.testBadRepositories)
	t.Run("ChangesAndKills", e.testChangesAndKills)
	t.Run("KilledBackups", e.testKilledBackups)
	t.Run("Disaster", e.testDisaster)
	t.Run("Clean", e.testClean)
}

// operator runs csi-driver outside the cluster.
type operator struct {
	*scene
	binary string
}

var stepLine = regexp.MustCompile(`^step (\d+) of \d+: `)

func (s *scene) newOperator() *operator {
	binary, err := lab.Build(s.Context(), "./cmd/csi-driver")
	require.NoError(s, err)
	s.Cleanup(s.destroyKeptVolumes)
	return &operator{s, binary}
}

// execute kills the program at the first line for which fatal is true.
func (o *operator) execute(fatal func(line string) bool, args ...string) (string, error) {
	o.Helper()
	command := exec.CommandContext(o.Context(), "nsenter", append([]string{"--net=/run/netns/" + lab.Namespace, o.binary}, args...)...)
	command.Env = []string{"KUBECONFIG=" + kube.Kubeconfig}
	pipe, err := command.StdoutPipe()
	require.NoError(o, err)
	command.Stderr = command.Stdout
	require.NoError(o, command.Start())
	var output strings.Builder
	for lines := bufio.NewScanner(pipe); lines.Scan(); {
		o.Logf("%s: %s", args[0], lines.Text())
		fmt.Fprintln(&output, lines.Text())
		if fatal(lines.Text()) {
			_ = command.Process.Kill()
		}
	}
	return output.String(), command.Wait()
}

func never(string) bool { return false }

func (o *operator) run(args ...string) string {
	o.Helper()
	output, err := o.execute(never, args...)
	require.NoError(o, err)
	return output
}

func (o *operator) refused(args ...string) string {
	o.Helper()
	output, err := o.execute(never, args...)
	require.EqualError(o, err, "exit status 1")
	return output
}

// killAt kills a command once it has begun the step that is described so.
func (o *operator) killAt(does string, args ...string) {
	o.Helper()
	_, err := o.execute(func(line string) bool { return stepLine.MatchString(line) && strings.Contains(line, does) }, args...)
	require.EqualError(o, err, "signal: killed")
}

// runKilled kills a command once in each step, and once while its Job starts, and runs it again until it ends.
// After each kill it calls between with the line that it died at.
func (o *operator) runKilled(between func(line string), args ...string) string {
	o.Helper()
	for seen := map[string]bool{}; ; {
		var last string
		output, err := o.execute(func(line string) bool {
			if seen[line] || last != "" || !stepLine.MatchString(line) && line != "waiting for the Job to start" {
				return false
			}
			seen[line], last = true, line
			return true
		}, args...)
		if err == nil {
			return output
		}
		require.EqualError(o, err, "signal: killed")
		between(last)
	}
}

// newClass returns the name of a class that lasts as long as the scene.
func (s *scene) newClass(name string, mode storagev1.VolumeBindingMode, parameters map[string]string) string {
	class := &storagev1.StorageClass{
		TypeMeta:   metav1.TypeMeta{APIVersion: "storage.k8s.io/v1", Kind: "StorageClass"},
		ObjectMeta: metav1.ObjectMeta{Name: s.namespace + "-" + name}, Provisioner: ids.DriverName, VolumeBindingMode: &mode, Parameters: parameters,
	}
	s.apply(class)
	s.Cleanup(func() { s.cleanUp("delete", "storageclass", class.Name) })
	return class.Name
}

// destroyKeptVolumes does so as the commands advise.
func (s *scene) destroyKeptVolumes() {
	for name := range strings.FieldsSeq(s.kubectl("get", "pv", `--output=jsonpath={.items[?(@.spec.claimRef.namespace=="`+s.namespace+`")].metadata.name}`)) {
		s.cleanUp("patch", "pv", name, "--patch", `{"spec":{"persistentVolumeReclaimPolicy":"Delete"}}`)
	}
}

// requireNoLeftovers looks for what the named commands make for their own use.
func (s *scene) requireNoLeftovers(commands ...string) {
	s.Helper()
	const kinds = "configmaps,jobs,pods,pvc,pv,storageclasses,volumesnapshots,volumesnapshotcontents," +
		"validatingadmissionpolicies,validatingadmissionpolicybindings"
	objects := s.kubectl("get", kinds, "--namespace", driverNamespace,
		`--output=jsonpath={range .items[*]}{.kind} {.metadata.name} {.spec.storageClassName} {.metadata.labels.iscsi\.lunar\.csi/journal}{"\n"}{end}`)
	names := strings.Join(commands, "|")
	require.Empty(s, regexp.MustCompile(`(?m)^.*[ -](`+names+`)(-[a-z2-7]{10}\b.*)?$`).FindAllString(objects, -1))
}

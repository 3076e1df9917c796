package explain

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lunar-csi/lunar/internal/csi/reason"
	"github.com/lunar-csi/lunar/internal/ops/inspect"
)

var update = flag.Bool("update", false, "rewrite the golden files")

const refusal = "attach: 0 of 2 paths are up: portal 192.0.2.1:3260: the portal answered, but " + reason.RefusedLogin + " of " + iqn1

var (
	noISCSID     = inspect.Fault{Check: "iscsid", Detail: "iscsid is not running", Fix: "Start it.", Debian: "systemctl start iscsid", RedHat: "systemctl start iscsid"}
	noMultipathd = inspect.Fault{Check: "multipathd", Detail: "it is missing", Fix: "Install it.", Debian: "apt-get install it", RedHat: "dnf install it"}
	flexVolume   = corev1.PersistentVolumeSource{FlexVolume: &corev1.FlexPersistentVolumeSource{Driver: "example/flex"}}
)

func printed(r Report) string {
	var text bytes.Buffer
	r.Print(&text)
	return text.String()
}

func advice(l *Link) string {
	text := l.Detail + "\n" + l.Cause + "\n" + l.Fix
	for _, command := range l.Commands {
		text += "\n" + command.Run
	}
	return text
}

type verdictCase struct {
	name   string
	change func(*facts)
	// link is the problem's title, and says is a pattern for its detail, cause, fix and commands.
	link, says string
}

func checkBroken(t *testing.T, cases []verdictCase) {
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			f := healthy()
			c.change(f)
			r := judge(f)
			require.NotNil(t, r.Problem, printed(r))
			assert.False(t, r.Healthy)
			assert.Equal(t, Broken, r.Problem.Status)
			assert.Equal(t, c.link, r.Problem.title(), printed(r))
			assert.Regexp(t, "(?s)"+c.says, advice(r.Problem))
			assert.NotEmpty(t, r.Problem.Fix)
		})
	}
}

func TestAClaimWithoutAVolume(t *testing.T) {
	checkBroken(t, []verdictCase{
		{"no claim", func(f *facts) { f.claim.value = nil }, "claim", "namespace shop has no claim data"},
		{"no default class", func(f *facts) { f.unbind(); f.claim.value.Spec.StorageClassName = nil },
			"class", `no default class.*kubectl -n shop patch pvc data -p '{"spec":{"storageClassName":"lunar"}}'`},
		{"no class at all", func(f *facts) { f.unbind(); f.claim.value.Spec.StorageClassName, f.classes.value = nil, nil }, "class", "Create a StorageClass"},
		{"a missing class", func(f *facts) { f.unbind(); f.classes.value = nil }, "class", "StorageClass lunar does not exist"},
		{"a missing attributes class", func(f *facts) { f.unbind(); f.claim.value.Spec.VolumeAttributesClassName = new("gold") }, "class", "gold does not exist"},
		{"a mistyped parameter, before any pod", func(f *facts) {
			f.waitForConsumer()
			f.pods.value = nil
			f.arrays.value = &inspect.ArrayReport{Refusal: `unknown parameter "minPath" for array san1: the nearest valid one is "minPaths"`}
		}, "class", `sed 's/\^  minPath:/  minPaths:/'`},
		{"a parameter unfit for a command", func(f *facts) {
			f.unbind()
			f.arrays.value = &inspect.ArrayReport{Refusal: `unknown parameter "a'b" for array san1: the nearest valid one is "array"`}
		}, "class", `correct the values too\.$`},
		{"no matching volume", func(f *facts) { f.unbind(); f.claim.value.Spec.StorageClassName = new("") }, "claim", "no PersistentVolume matches"},
		{"a shared filesystem", func(f *facts) {
			f.waitForConsumer()
			f.claim.value.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany}
		}, "claim", "ReadWriteMany filesystem"},
		{"a full array", func(f *facts) { f.unbind(); f.san1().NoRoom = "it has 4Mi left to give" }, "volume", "no room for 1Gi on array san1.*4Mi"},
		{"one silent array of two", func(f *facts) {
			f.unbind()
			f.arrays.value.Arrays = append(f.arrays.value.Arrays, inspect.ArrayState{Name: "san2", Error: "connection refused"})
		}, "volume", "cannot use array san2.*connection refused"},
		{"no array in the node's zone", func(f *facts) {
			f.waitForConsumer()
			f.claim.value.Annotations, f.san1().Topology = map[string]string{selectedNodeAnnotation: "node1"}, map[string]string{"zone": "b"}
		}, "volume", "node1 is outside the topology"},
		{"no controller", func(f *facts) { f.unbind(); f.driverPods.value, f.arrays.value = nil, nil }, "volume", "No pod of Lunar's controller"},
		{"a sidecar that cannot start", func(f *facts) {
			f.unbind()
			status := &f.controller().Status
			status.Conditions = nil
			status.ContainerStatuses = append(status.ContainerStatuses,
				corev1.ContainerStatus{Name: "provisioner", State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ErrImagePull"}}})
		}, "volume", "container provisioner: ErrImagePull"},
		{"the newest event", func(f *facts) {
			f.unbind()
			f.warn("claim-uid", time.Minute, "ProvisioningFailed", "rpc error: code = InvalidArgument desc = newer")
			f.warn("claim-uid", time.Hour, "ProvisioningFailed", "older")
			f.warn("an-earlier-claim", time.Second, "ProvisioningFailed", "another's")
		}, "volume", "failed 60s ago: newer"},
		{"another provisioner that is silent", func(f *facts) { f.unbind(); f.classes.value[0].Provisioner = "example.com/nfs" },
			"volume", "example.com/nfs has neither.*not running"},
		{"a pod with a nodeName", func(f *facts) { f.waitForConsumer(); f.pods.value[0].Spec.NodeName = "node1" }, "scheduling", "bypassed the scheduler"},
		{"a pod held up by another claim", func(f *facts) {
			f.waitForConsumer()
			pod := &f.pods.value[0]
			pod.Spec.Volumes = append(pod.Spec.Volumes, claimVolume("logs"))
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Message: "pod has unbound immediate PersistentVolumeClaims"}}
		}, "scheduling", "unbound immediate.*other claims: logs"},
		{"a chosen node without the driver", func(f *facts) {
			f.waitForConsumer()
			f.claim.value.Annotations, f.csiNodes.value = map[string]string{selectedNodeAnnotation: "node1"}, nil
			f.warn("claim-uid", time.Second, "ProvisioningFailed", "no topology key found")
		}, "registration on node1", "kubeletDir"},
	})
}

func TestAVolumeThatIsNotAttached(t *testing.T) {
	second := func(f *facts) { f.pods.value = append(f.pods.value, workload("new", "node2")) }
	checkBroken(t, []verdictCase{
		{"a deleted claim", func(f *facts) { f.claim.value.DeletionTimestamp = &metav1.Time{} }, "claim", "being deleted"},
		{"a deleted PersistentVolume", func(f *facts) { f.volume.value, f.arrays.value = nil, nil }, "claim", "pv1 does not exist"},
		{"another claim's volume", func(f *facts) { f.volume.value.Spec.ClaimRef = &corev1.ObjectReference{Name: "old", UID: "old"} }, "claim", "another claim, /old"},
		{"a wrong token", func(f *facts) { f.san1().Error, f.san1().Denied = "401", true },
			"volume", "refuses the controller's credentials.*--from-file=token=FILE.*-n lunar patch secret lunar-san1"},
		{"an array that left the config", func(f *facts) { f.arrays.value = &inspect.ArrayReport{Refusal: "not in the config"} }, "volume", "Add the array back"},
		{"a lost array", func(f *facts) { f.arrays.value = &inspect.ArrayReport{Refusal: "san1 is lost", Lost: true} }, "volume", "san1 is lost.*delete pvc data.*restore"},
		{"a class of a lost array", func(f *facts) {
			f.unbind()
			f.arrays.value = &inspect.ArrayReport{Refusal: "san1 is lost", Lost: true}
		}, "class", "san1 is lost.*a class for another array"},
		{"a deleted volume", func(f *facts) { f.failAttach("not found"); f.san1().Volume = nil }, "volume", "no longer has the volume.*delete pod db.*delete pvc data"},
		{"another cluster's volume", func(f *facts) { f.san1().Volume.Cluster = "test" }, "volume", "belongs to test"},
		{"a half-made volume", func(f *facts) { f.san1().Volume.Incomplete = true }, "volume", "half made"},
		{"a failed pool", func(f *facts) {
			f.san1().Volume.Findings = []inspect.Finding{{Message: "nearly full"}, {Message: "the pool failed", Fatal: true}}
		}, "volume", "the pool failed"},
		{"held by another node", second, "attachment on node2", "held by node1.*delete pod db$"},
		{"held by a dead node", func(f *facts) {
			second(f)
			f.pods.value[0].DeletionTimestamp, f.nodes["node1"].node.value.Status.Conditions = &metav1.Time{}, nil
		}, "attachment on node2", "taint node node1 node.kubernetes.io/out-of-service"},
		{"a detach that fails", func(f *facts) {
			f.failAttach("the fence failed")
			a := &f.attachments.value[0]
			a.Spec.NodeName, a.DeletionTimestamp, a.Status.DetachError = "node2", &metav1.Time{}, a.Status.AttachError
		}, "attachment on node1", "detaching from node2 fails.*the fence failed"},
		{"an attacher that cannot start", func(f *facts) {
			f.detach()
			status := &f.controller().Status
			status.Conditions = nil
			status.ContainerStatuses = append(status.ContainerStatuses,
				corev1.ContainerStatus{Name: "attacher", State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ErrImagePull"}}})
		}, "attachment on node1", "container attacher: ErrImagePull"},
		{"an error that only the attacher saw", func(f *facts) { f.failAttach("no free LUN") }, "attachment on node1", "no free LUN"},
		{"a grant that Kubernetes does not know", func(f *facts) {
			f.failAttach("cannot share it")
			f.san1().Volume.Grants = []inspect.Grant{{IQN: "iqn.2004-10.com.example:backup"}}
		}, "grant on node1", "grants the volume to iqn.2004-10.com.example:backup"},
		{"a grant removed on the array", func(f *facts) { f.san1().Volume.Grants = nil }, "grant on node1", "does not admit"},
		{"a dead node", func(f *facts) { f.nodes["node1"].node.value.Status.Conditions = nil }, "registration on node1", "not ready.*taint node node1"},
		{"a node that the DaemonSet leaves out", func(f *facts) {
			f.failAttach("CSINode node1 does not contain driver")
			f.driverPods.value, f.csiNodes.value = f.driverPods.value[:1], nil
			f.daemonSets.value[0].Spec.Template.Spec.NodeSelector = map[string]string{"san": "yes"}
		}, "registration on node1", "not registered.*kubectl label node node1 --overwrite san=yes"},
		{"a driver that crashes", func(f *facts) {
			f.detach()
			f.driverPod("node", "node1").Status.ContainerStatuses = []corev1.ContainerStatus{{
				Name: "driver", LastTerminationState: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Message: "log\nnot a kubelet's directory\n"}},
			}}
		}, "registration on node1", "container driver: not a kubelet's directory"},
		{"a cloned name that the array knows", func(f *facts) { f.failAttach("refused"); f.san1().InitiatorHolders = map[string]string{iqn1: "node2"} },
			"registration on node1", "same initiator name as node2.*gives node1 none.*iscsi-iname.*delete pod node-node1"},
		{"a cloned name that only the CSINodes show", func(f *facts) {
			f.failAttach("have the " + reason.SameInitiator)
			f.csiNodes.value[1].Spec.Drivers[0].NodeID = "node2;IQN.2004-10.com.example:NODE1"
		}, "registration on node1", "same initiator name as node2"},
	})
}

func TestAVolumeThatIsNotMounted(t *testing.T) {
	chap := func(publish, stage string) func(*facts) {
		return func(f *facts) {
			f.unstage()
			f.failStage(time.Second, refusal)
			f.csi().ControllerPublishSecretRef = &corev1.SecretReference{Namespace: "lunar", Name: publish}
			if stage != "" {
				f.csi().NodeStageSecretRef = &corev1.SecretReference{Namespace: "lunar", Name: stage}
			}
		}
	}
	checkBroken(t, []verdictCase{
		{"iscsid", func(f *facts) { f.unstage(); f.failStage(0, refusal); f.seen().Faults = []inspect.Fault{noISCSID} },
			"login on node1", "iscsid is not running.*systemctl start iscsid"},
		{"every portal", func(f *facts) {
			f.unstage()
			f.failStage(0, refusal)
			f.seen().Portals = []inspect.Portal{{Unreachable: "one"}, {Unreachable: "two"}}
		}, "login on node1", "0 of 2 portals can be reached.*one; two"},
		{"fewer portals than minPaths", func(f *facts) { f.unstage(); f.csi().VolumeAttributes = map[string]string{"minPaths": "3"} }, "login on node1", "minPaths to 3"},
		{"two CHAP Secrets", chap("a", "b"), "login on node1", "refuses the node's login.*get secret a .*patch secret b "},
		{"a CHAP Secret that changed", chap("a", "a"), "login on node1", "have changed since"},
		{"no CHAP Secret for the node", chap("a", ""), "login on node1", "names no node-stage Secret"},
		{"multipathd", func(f *facts) { f.unstage(); f.seen().Faults = []inspect.Fault{noMultipathd} }, "paths on node1", "apt-get install it.*dnf install it"},
		{"multipathd on Ubuntu", func(f *facts) {
			f.unstage()
			f.seen().Faults, f.nodes["node1"].node.value.Status.NodeInfo.OSImage = []inspect.Fault{noMultipathd}, "Ubuntu 24.04"
		}, "paths on node1", "Install it.\napt-get install it$"},
		{"no map", func(f *facts) { f.unstage(); f.failStage(0, "attach: multipathd has not put sda into a map") }, "paths on node1", "into a map"},
		{"a revoked volume", func(f *facts) {
			f.seen().Findings = []inspect.Finding{{Reason: reason.VolumeRevoked, Message: "taken", Fatal: true}}
		}, "paths on node1", "attached anew"},
		{"a refused format", func(f *facts) { f.unstage(); f.failStage(0, "it should hold ext4 and holds xfs") }, "mount on node1", "holds xfs"},
		{"a read-only filesystem", func(f *facts) {
			f.seen().Findings = []inspect.Finding{{Reason: "FilesystemReadOnly", Message: "it stopped taking writes", Fatal: true}}
		}, "mount on node1", "stopped taking writes.*delete pod db"},
		{"a FlexVolume's error", func(f *facts) { f.unstage(); f.makeForeign(flexVolume); f.failStage(0, "no such plugin") }, "mount on node1", "no such plugin"},
		{"another driver that is not there", func(f *facts) {
			f.makeForeign(corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: "example.com"}})
		}, "registration on node1", "driver example.com is not registered"},
	})
}

func TestEventsStandInForWhatCannotBeSeen(t *testing.T) {
	denied := errors.New("forbidden")
	checkBroken(t, []verdictCase{
		{"the class", func(f *facts) {
			f.unbind()
			f.classes.value, f.classes.err, f.arrays.value = nil, denied, nil
			f.warn("claim-uid", 0, "ProvisioningFailed", "no space")
		}, "volume", "no space"},
		{"the array", func(f *facts) {
			f.unbind()
			f.arrays.value, f.arrays.err = nil, denied
			f.warn("claim-uid", 0, "ProvisioningFailed", "no space")
		}, "volume", "no space"},
		{"the attachment", func(f *facts) {
			f.detach()
			f.volume.value, f.volume.err, f.attachments.err, f.arrays.value = nil, denied, denied, nil
			f.warn("db-uid", 0, "FailedAttachVolume", `Multi-Attach error for volume "pv1"`)
		}, "mount on node1", "Multi-Attach"},
		{"the node", func(f *facts) {
			f.unstage()
			f.nodes["node1"].report = fact[*inspect.NodeReport]{err: denied}
			f.failStage(0, refusal)
		}, "mount on node1", "refused the login"},
	})

	started := healthy()
	started.nodes["node1"].report = fact[*inspect.NodeReport]{err: denied}
	started.failStage(0, refusal)
	assert.Equal(t, Unknown, judge(started).Problem.Status)
}

func TestHealthyClaims(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*facts)
		says   string
	}{
		"stale events": {func(f *facts) {
			f.failStage(time.Second, refusal)
			f.warn("claim-uid", time.Second, "ProvisioningFailed", "no space")
		}, "healthy and mounted"},
		"no right to events":  {func(f *facts) { f.warnings.err = errors.New("forbidden") }, "healthy and mounted"},
		"a deleted class":     {func(f *facts) { f.classes.value = nil }, "healthy and mounted"},
		"raw block":           {func(f *facts) { f.seen().FSType = "" }, "as a raw block device"},
		"bound and unused":    {func(f *facts) { f.detach(); f.pods.value = nil }, "when a pod uses it"},
		"awaiting a consumer": {func(f *facts) { f.waitForConsumer(); f.pods.value = nil }, "when a pod uses it"},
		"one portal down": {func(f *facts) {
			f.csi().VolumeAttributes, f.seen().Portals[1] = map[string]string{"minPaths": "2"}, inspect.Portal{Unreachable: "no route"}
		}, "Warning: login on node1.*no route"},
		"iscsid stopped later":    {func(f *facts) { f.seen().Faults = []inspect.Fault{noISCSID} }, "Warning: login on node1"},
		"the first of two twins":  {func(f *facts) { f.csiNodes.value[1].Spec.Drivers[0].NodeID = "node2;" + iqn1 }, "Warning: registration on node1"},
		"a renamed initiator":     {func(f *facts) { f.seen().Initiator = iqn2 }, "the host is now " + iqn2},
		"open to all":             {func(f *facts) { f.san1().Volume.Grants = append(f.san1().Volume.Grants, inspect.Grant{IQN: "*"}) }, "Warning: grant.*every host"},
		"an array without labels": {func(f *facts) { f.san1().Volume.Grants[0].Node = "" }, "admits " + iqn1},
		"a pod without its image": {func(f *facts) {
			f.pods.value[0].Status = corev1.PodStatus{Phase: corev1.PodPending, ContainerStatuses: []corev1.ContainerStatus{
				{Name: "db", State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ErrImagePull"}}},
			}}
		}, "ErrImagePull.*not for this claim"},
		"shared by two nodes": {func(f *facts) {
			f.volume.value.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany}
			f.pods.value, f.attachments.value = append(f.pods.value, workload("peer", "node2")), append(f.attachments.value, attachmentTo("node2"))
			f.san1().Volume.Grants = append(f.san1().Volume.Grants, inspect.Grant{Node: "node2", IQN: iqn2})
			f.nodes["node2"].report.value = &inspect.NodeReport{Staged: true, Portals: f.seen().Portals, PodUIDs: []string{"peer-uid"}}
		}, "mount +node2 +ok"},
		"a FlexVolume": {func(f *facts) { f.makeForeign(flexVolume) }, "login +node1 +skipped.*csi-driver migrate"},
	} {
		t.Run(name, func(t *testing.T) {
			f := healthy()
			c.change(f)
			r := judge(f)
			assert.True(t, r.Healthy, printed(r))
			assert.Regexp(t, "(?s)"+c.says, printed(r))
		})
	}
}

func TestWorkUnderWayIsNeitherHealthyNorBroken(t *testing.T) {
	for name, change := range map[string]func(*facts){
		"provisioning": (*facts).unbind,
		"attaching":    (*facts).detach,
		"staging":      (*facts).unstage,
		"a second pod": func(f *facts) { f.pods.value = append(f.pods.value, workload("new", "node1")) },
		"a portal that came back": func(f *facts) {
			f.unstage()
			f.failStage(0, "attach: portal 192.0.2.1:3260: "+reason.Unreachable+": timeout")
		},
		"another volume's failure": func(f *facts) { f.unstage(); f.warn("db-uid", 0, "FailedMount", `failed for volume "pv10"`) },
		"a login that works now": func(f *facts) {
			f.unstage()
			f.failStage(0, refusal)
			f.seen().Portals[0].LoggedIn = true
		},
	} {
		f := healthy()
		change(f)
		r := judge(f)
		assert.False(t, r.Healthy, name)
		assert.Nil(t, r.Problem, name)
	}
}

func TestOutputHoldsNoSecretAndNoControlCharacter(t *testing.T) {
	f := healthy()
	f.unstage()
	f.failStage(0, "\x1b[2J\u009b\u202e with "+chapPassword)
	r := judge(f)
	encoded, err := json.Marshal(r)
	require.NoError(t, err)
	for _, text := range []string{printed(r), string(encoded)} {
		assert.Contains(t, text, "with ***")
		assert.NotContains(t, text, chapPassword)
		assert.NotRegexp(t, "[\x1b\u009b\u202e]", text)
	}
}

func TestReportsMatchTheirGoldenFiles(t *testing.T) {
	f := healthy()
	f.flags = " --context=prod"
	f.failAttach("refused")
	f.san1().InitiatorHolders = map[string]string{iqn1: "node2"}
	r := judge(f)
	encoded, err := json.MarshalIndent(r, "", "  ")
	require.NoError(t, err)
	for path, got := range map[string]string{"testdata/report-v1.json": string(encoded) + "\n", "testdata/report.txt": printed(r)} {
		if *update {
			require.NoError(t, os.WriteFile(path, []byte(got), 0o644))
		}
		want, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.Equal(t, string(want), got)
	}
}

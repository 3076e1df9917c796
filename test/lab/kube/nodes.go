package kube

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lunar-csi/lunar/test/lab"
	"github.com/lunar-csi/lunar/test/lab/internal/host"
)

var (
	//go:embed node/containerd.toml
	containerdConfig []byte
	//go:embed node/kubelet.yaml
	kubeletConfig []byte
	//go:embed node/boot.sh
	bootScript []byte
	//go:embed node/reset.sh
	resetScript string
)

const (
	bootHook = lab.BootHooks + "/10-kubernetes"

	cniConfig = `{"cniVersion": "1.0.0", "name": "lab", "plugins": [{"type": "ptp",
	"ipam": {"type": "host-local", "dataDir": "/run/netns/addresses", "subnet": %q, "routes": [{"dst": "0.0.0.0/0"}]}}]}`

	// containerd opens this port once it serves the CRI. A kubelet that starts sooner exits.
	awaitCRI = `until { : </dev/tcp/127.0.0.1/10010; } 2>/dev/null; do sleep 1; done`
)

// Memory is cheaper than the collector's time.
var goTuning = []string{"GOGC=400"}

// KubeletDir returns a node's kubelet root directory. Only node1 has the usual one.
func KubeletDir(node *lab.VM) string {
	if node.Name == "node1" {
		return "/var/lib/kubelet"
	}
	return "/srv/kubelet"
}

func podSubnet(node *lab.VM) string {
	if node.Name == "node1" {
		return "192.0.2.64/26"
	}
	return "192.0.2.128/26"
}

// AddNode makes a machine a ready worker, unless its kubelet runs already. It stays one across reboots.
func (c *Cluster) AddNode(ctx context.Context, node *lab.VM) error {
	running, err := node.DaemonRunning(ctx, "kubelet")
	if err != nil {
		return err
	}
	if running {
		return c.AwaitReady(ctx, node)
	}
	if err := installNode(ctx, node); err != nil {
		return err
	}
	if err := c.startContainerd(ctx, node); err != nil {
		return err
	}
	dir := KubeletDir(node)
	if c.UsualKubeletDir {
		dir = KubeletDir(c.lab.Node1)
	}
	err = node.StartDaemon(ctx, lab.Daemon{
		Name: "kubelet", Env: goTuning, AtBoot: true,
		Argv: lab.Shell(awaitCRI+`; exec kubelet "$@"`,
			"--config=/etc/kubernetes/kubelet.yaml", "--kubeconfig=/etc/kubernetes/kubeconfig",
			"--root-dir="+dir, "--node-ip="+node.IP(lab.Management), "--housekeeping-interval=5m",
			// Making a key takes long under emulation, and the API server does not check this certificate.
			"--tls-cert-file=/etc/kubernetes/server.crt", "--tls-private-key-file=/etc/kubernetes/server.key"),
	})
	if err != nil {
		return err
	}
	return c.AwaitReady(ctx, node)
}

func installNode(ctx context.Context, node *lab.VM) error {
	kubelet, err := tool(ctx, "kubelet")
	if err != nil {
		return err
	}
	files := map[string]string{
		"/usr/local/bin/kubelet":     kubelet,
		"/etc/kubernetes/kubeconfig": nodeKubeconfig(node),
		"/etc/kubernetes/server.crt": certFile,
		"/etc/kubernetes/server.key": keyFile,
	}
	for _, plugin := range []string{"ptp", "host-local", "loopback"} {
		if files["/opt/cni/bin/"+plugin], err = cniPlugin(ctx, plugin); err != nil {
			return err
		}
	}
	for guestPath, hostPath := range files {
		if err := node.Copy(ctx, hostPath, guestPath); err != nil {
			return err
		}
	}
	return errors.Join(
		node.WriteFile(ctx, "/etc/containerd/config.toml", containerdConfig, 0o644),
		node.WriteFile(ctx, "/etc/kubernetes/kubelet.yaml", kubeletConfig, 0o644),
		node.WriteFile(ctx, "/etc/cni/net.d/lab.conflist", fmt.Appendf(nil, cniConfig, podSubnet(node)), 0o644),
		node.WriteFile(ctx, bootHook, bootScript, 0o755),
	)
}

func (c *Cluster) startContainerd(ctx context.Context, node *lab.VM) error {
	pause, err := busyboxArchive(ctx)
	if err != nil {
		return err
	}
	if _, err := node.Run(ctx, bootHook); err != nil {
		return err
	}
	if err := node.StartDaemon(ctx, lab.Daemon{Name: "containerd", Argv: []string{"containerd"}, Env: goTuning, AtBoot: true}); err != nil {
		return err
	}
	if _, err := node.Script(ctx, awaitCRI); err != nil {
		return fmt.Errorf("wait for containerd: %w", err)
	}
	return c.Import(ctx, pause, node)
}

// StopKubelet stops a node's kubelet until StartKubelet or a reboot. Its pods run on.
func (c *Cluster) StopKubelet(ctx context.Context, node *lab.VM) error {
	return node.StopDaemon(ctx, "kubelet")
}

// StartKubelet undoes StopKubelet, and waits for the node to be ready.
func (c *Cluster) StartKubelet(ctx context.Context, node *lab.VM) error {
	if err := node.ResumeDaemon(ctx, "kubelet"); err != nil {
		return err
	}
	return c.AwaitReady(ctx, node)
}

// AwaitReady waits until a node is Ready and its kubelet answers, for example after a reboot.
func (c *Cluster) AwaitReady(ctx context.Context, node *lab.VM) error {
	var lastChecked time.Time
	return await(ctx, node.Name+" to be ready", func(ctx context.Context) error {
		err := c.checkReady(ctx, node.Name)
		// Each look into the guest takes time away from the kubelet.
		if err == nil || time.Since(lastChecked) < 10*time.Second {
			return err
		}
		lastChecked = time.Now()
		if running, statusErr := node.DaemonRunning(ctx, "kubelet"); statusErr == nil && !running {
			log, _ := node.DaemonLog(ctx, "kubelet")
			return host.Permanent(fmt.Errorf("its kubelet is not running; the log:\n%s", host.Tail(log, 20)))
		}
		return err
	})
}

func (c *Cluster) checkReady(ctx context.Context, name string) error {
	node, err := c.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	for _, condition := range node.Status.Conditions {
		if condition.Type != corev1.NodeReady {
			continue
		}
		if condition.Status != corev1.ConditionTrue {
			return errors.New(condition.Message)
		}
		// The condition outlives a kubelet by the grace period.
		return c.checkKubelet(ctx, name)
	}
	return errors.New("the node has reported no Ready condition")
}

// checkKubelet fails until the kubelet answers and has learnt of its pods, which exec and logs need.
func (c *Cluster) checkKubelet(ctx context.Context, name string) error {
	var known corev1.PodList
	err := c.Client.CoreV1().RESTClient().Get().AbsPath("/api/v1/nodes", name, "proxy/pods").Do(ctx).Into(&known)
	if err != nil || len(known.Items) > 0 {
		return err
	}
	bound, err := c.Client.CoreV1().Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + name})
	if err == nil && len(bound.Items) > 0 {
		return errors.New("the kubelet has not listed its pods")
	}
	return err
}

func removeNode(ctx context.Context, node *lab.VM) error {
	installed, err := node.Script(ctx, `[[ ! -e $1 ]] || echo yes`, bootHook)
	if err != nil || installed == "" {
		return err
	}
	if err := node.RemoveDaemon(ctx, "kubelet"); err != nil {
		return err
	}
	if _, err := node.Script(ctx, resetScript, KubeletDir(node)); err != nil {
		return err
	}
	return node.RemoveDaemon(ctx, "containerd")
}

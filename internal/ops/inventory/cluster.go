package inventory

import (
	"context"
	"fmt"
	"net/url"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/internal/driver/kube"
	"github.com/lunar-csi/lunar/pkg/array"
)

// The attacher notes the node's ID here before it asks for a grant.
const nodeIDAnnotation = "csi.alpha.kubernetes.io/node-id"

// cluster is what Kubernetes knows.
type cluster struct {
	server string
	claims []*corev1.PersistentVolumeClaim
	// volumes are by volume ID, which several may share.
	volumes map[string][]*corev1.PersistentVolume
	// attached holds the nodes that should have access, by the name of the PersistentVolume.
	attached map[string][]array.Host
}

func readCluster(ctx context.Context, api *rest.Config) (*cluster, error) {
	client, err := kubernetes.NewForConfig(api)
	if err != nil {
		return nil, err
	}
	core, storage := client.CoreV1(), client.StorageV1()
	c := &cluster{server: serverName(api), volumes: map[string][]*corev1.PersistentVolume{}, attached: map[string][]array.Host{}}
	// Claims come first: one that is provisioned meanwhile then shows as the one, the other or both.
	addClaim := func(claim *corev1.PersistentVolumeClaim) { c.claims = append(c.claims, claim) }
	if err := kube.Each(ctx, core.PersistentVolumeClaims(metav1.NamespaceAll).List, addClaim); err != nil {
		return nil, err
	}
	if err := kube.Each(ctx, core.PersistentVolumes().List, c.addVolume); err != nil {
		return nil, err
	}
	return c, kube.Each(ctx, storage.VolumeAttachments().List, c.addAttachment)
}

func (c *cluster) addVolume(pv *corev1.PersistentVolume) {
	if source := pv.Spec.CSI; source != nil && source.Driver == ids.DriverName {
		c.volumes[source.VolumeHandle] = append(c.volumes[source.VolumeHandle], pv)
	}
}

func (c *cluster) addAttachment(attachment *storagev1.VolumeAttachment) {
	if pv := attachment.Spec.Source.PersistentVolumeName; pv != nil && attachment.Spec.Attacher == ids.DriverName {
		host, _ := ids.ParseNodeID(attachment.Annotations[nodeIDAnnotation])
		host.Name = attachment.Spec.NodeName
		c.attached[*pv] = append(c.attached[*pv], host)
	}
}

// serverName leaves out the password that an address may hold.
func serverName(api *rest.Config) string {
	_, address, hasScheme := strings.Cut(api.Host, "://")
	if !hasScheme {
		address = api.Host
	}
	if parsed, err := url.Parse("//" + address); err == nil {
		return parsed.Host
	}
	return "an invalid address"
}

func clusterProblem(api *rest.Config, err error) string {
	advice := "check --kubeconfig and --context, raise --timeout, or pass --arrays-only"
	if apierrors.IsForbidden(err) {
		advice = "it takes the right to list persistentvolumeclaims in all namespaces, persistentvolumes and volumeattachments"
	}
	return fmt.Sprintf("nothing is marked, since Kubernetes at %s could not be read: %v: %s", serverName(api), err, advice)
}

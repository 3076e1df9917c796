package workspace

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lunar-csi/lunar/internal/csi/ids"
)

// node is one that could run a Job.
type node struct {
	labels       map[string]string
	topologyKeys []string
	// taints are an administrator's, such as those that set nodes aside for databases.
	taints []corev1.Taint
}

// nodesReaching returns the working nodes that have Lunar's driver and reach all these volumes.
func (w *Workspace) nodesReaching(ctx context.Context, volumes ...*corev1.PersistentVolume) ([]node, error) {
	all, err := w.Kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("list the nodes: %w", err)
	}
	registrations, err := w.Kube.StorageV1().CSINodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("list the CSINodes: %w", err)
	}
	keys := map[string][]string{}
	for _, r := range registrations.Items {
		if i := slices.IndexFunc(r.Spec.Drivers, func(d storagev1.CSINodeDriver) bool { return d.Name == ids.DriverName }); i >= 0 {
			keys[r.Name] = r.Spec.Drivers[i].TopologyKeys
		}
	}
	var nodes []node
	for _, n := range all.Items {
		taints := slices.DeleteFunc(n.Spec.Taints, func(t corev1.Taint) bool { return t.Effect == corev1.TaintEffectPreferNoSchedule })
		unreached := func(pv *corev1.PersistentVolume) bool { return !reaches(n.Labels, pv) }
		if len(keys[n.Name]) > 0 && !slices.ContainsFunc(taints, meansOutOfOrder) && !slices.ContainsFunc(volumes, unreached) {
			nodes = append(nodes, node{n.Labels, keys[n.Name], taints})
		}
	}
	return nodes, nil
}

// meansOutOfOrder tells the taints of a node that is cordoned, failing or fenced.
func meansOutOfOrder(taint corev1.Taint) bool {
	return strings.HasPrefix(taint.Key, "node.kubernetes.io/") || strings.HasPrefix(taint.Key, ids.DriverName+"/")
}

// reaches knows the operator that Lunar's volumes have, and leaves any other to the scheduler.
func reaches(labels map[string]string, pv *corev1.PersistentVolume) bool {
	if pv == nil || pv.Spec.NodeAffinity == nil || pv.Spec.NodeAffinity.Required == nil {
		return true
	}
	return slices.ContainsFunc(pv.Spec.NodeAffinity.Required.NodeSelectorTerms, func(term corev1.NodeSelectorTerm) bool {
		return !slices.ContainsFunc(term.MatchExpressions, func(r corev1.NodeSelectorRequirement) bool {
			return r.Operator == corev1.NodeSelectorOpIn && !slices.Contains(r.Values, labels[r.Key])
		})
	})
}

func allowedBy(labels map[string]string, terms []corev1.TopologySelectorTerm) bool {
	return len(terms) == 0 || slices.ContainsFunc(terms, func(term corev1.TopologySelectorTerm) bool {
		return !slices.ContainsFunc(term.MatchLabelExpressions, func(r corev1.TopologySelectorLabelRequirement) bool {
			return !slices.Contains(r.Values, labels[r.Key])
		})
	})
}

// topologiesFor stands in for the scheduler: it returns the whole topology of each node that could use the volume.
func (w *Workspace) topologiesFor(ctx context.Context, v Volume) ([]corev1.TopologySelectorTerm, error) {
	nodes, err := w.nodesReaching(ctx, v.Beside)
	if err != nil {
		return nil, err
	}
	distinct := map[string]corev1.TopologySelectorTerm{}
	for _, n := range nodes {
		var term corev1.TopologySelectorTerm
		for _, key := range slices.Sorted(slices.Values(n.topologyKeys)) {
			term.MatchLabelExpressions = append(term.MatchLabelExpressions, corev1.TopologySelectorLabelRequirement{Key: key, Values: []string{n.labels[key]}})
		}
		if allowedBy(n.labels, v.Class.AllowedTopologies) {
			distinct[term.String()] = term
		}
	}
	var terms []corev1.TopologySelectorTerm
	for _, name := range slices.Sorted(maps.Keys(distinct)) {
		terms = append(terms, distinct[name])
	}
	switch {
	case len(terms) > 0:
		return terms, nil
	case v.Beside != nil:
		return nil, fmt.Errorf("no working node both reaches volume %s and is in the class's allowedTopologies: "+
			"to cross zones, use backup and restore", v.Beside.Name)
	}
	return nil, errors.New("no working node has Lunar's driver and is in the class's allowedTopologies: see kubectl get nodes,csinodes")
}

// tolerationsFor lets a Job onto a tainted node only if no other reaches its volumes. One without any goes
// where the controller may.
func (w *Workspace) tolerationsFor(ctx context.Context, devices []Device) (tolerations []corev1.Toleration, _ error) {
	if len(devices) == 0 {
		return w.tolerations, nil
	}
	var volumes []*corev1.PersistentVolume
	for _, device := range devices {
		volumes = append(volumes, device.volume)
	}
	nodes, err := w.nodesReaching(ctx, volumes...)
	if len(nodes) == 0 {
		return nil, err
	}
	for _, taint := range slices.MinFunc(nodes, func(a, b node) int { return len(a.taints) - len(b.taints) }).taints {
		tolerations = append(tolerations, corev1.Toleration{Key: taint.Key, Operator: corev1.TolerationOpExists, Effect: taint.Effect})
	}
	return tolerations, nil
}

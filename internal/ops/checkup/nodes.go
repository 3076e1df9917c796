package checkup

import (
	"context"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/lunar-csi/lunar/internal/base/wait"
	"github.com/lunar-csi/lunar/internal/fleet"
	"github.com/lunar-csi/lunar/internal/ops/doctor"
	"github.com/lunar-csi/lunar/internal/ops/driverpods"
	"github.com/lunar-csi/lunar/internal/ops/inspect"
	"github.com/lunar-csi/lunar/pkg/array"
)

const nodesAtOnce = 32

func (o Options) checkNodes(ctx context.Context, arrays []*fleet.Array) []doctor.Part {
	nodes, routes := o.listNodes(ctx), o.routesTo(ctx, arrays)
	names := sets.List(sets.New(o.Pods.NodeNames()...).Insert(slices.Collect(maps.Keys(nodes))...))
	reports := make([]doctor.Part, len(names))
	var group errgroup.Group
	group.SetLimit(nodesAtOnce)
	for i, name := range names {
		group.Go(func() error {
			reports[i] = doctor.Part{Name: name, Checks: o.checkNode(ctx, name, nodes[name], routes)}
			return nil
		})
	}
	_ = group.Wait()
	return reports
}

// listNodes returns none without the right to. The nodes that have a pod of Lunar's are checked all the same.
func (o Options) listNodes(ctx context.Context) map[string]*corev1.Node {
	list, err := o.Pods.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil
	}
	nodes := map[string]*corev1.Node{}
	for i := range list.Items {
		nodes[list.Items[i].Name] = &list.Items[i]
	}
	return nodes
}

// routesTo has no portals for an array that does not answer, which fails a check of its own.
func (o Options) routesTo(ctx context.Context, arrays []*fleet.Array) []doctor.Route {
	ctx, cancel := context.WithTimeout(ctx, o.Limit/4)
	defer cancel()
	return wait.All(arrays, func(a *fleet.Array) doctor.Route {
		var description array.Description
		if describer, ok := a.Backend.(array.Describer); ok {
			description, _ = describer.Describe(ctx)
		}
		return doctor.Route{Array: a.Name, Portals: description.Portals, PortalNetworks: a.PortalNetworks, Topology: a.Topology}
	})
}

// checkNode takes a nil node for one that could not be read.
func (o Options) checkNode(ctx context.Context, name string, node *corev1.Node, routes []doctor.Route) []doctor.Check {
	switch {
	case len(driverpods.Fittest(o.Pods.Pods, driverpods.Node, name)) == 0:
		return []doctor.Check{{Name: "driver", Status: doctor.Warning, Detail: "no pod of Lunar's runs on it, so it can mount no volume",
			Fix: doctor.Fix{Text: "If it should, check the chart's node.nodeSelector and node.tolerations."}}}
	case node != nil && !isReady(node):
		return []doctor.Check{{Name: "kubelet", Status: doctor.Failed, Detail: "the node is not ready, and was not checked",
			Fix: doctor.Fix{Text: "Bring it back, or remove it from the cluster."}}}
	}
	req := inspect.HostChecksRequest{Routes: routesFrom(node, routes)}
	found, err := driverpods.AskNode[inspect.HostChecks](ctx, o.Pods, name, "host-checks", req, "--kubelet-dir", "--initiator")
	if err != nil {
		return []doctor.Check{{Name: "driver", Status: doctor.Failed, Detail: err.Error(), Fix: mendExec(err)}}
	}
	return found.Checks
}

func isReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

// routesFrom keeps the routes that a node needs.
func routesFrom(node *corev1.Node, routes []doctor.Route) (needed []doctor.Route) {
	if node == nil {
		return routes
	}
	for _, route := range routes {
		if labels.SelectorFromSet(route.Topology).Matches(labels.Set(node.Labels)) {
			route.Topology = nil
			needed = append(needed, route)
		}
	}
	return needed
}

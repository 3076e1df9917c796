package lost

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/internal/ops/driverpods"
)

const (
	// askTimeout leaves each probe all of its own time, also on a busy node.
	askTimeout = time.Minute
	podsAtOnce = 32
)

// node is one that may have a path to the array.
type node struct {
	name string
	// off is the operator's word that it is not running, if there is any.
	off string
}

// readNodes returns all that have, or have had, the node plugin.
func (c Cluster) readNodes(ctx context.Context, h holdings) (nodes []node, _ error) {
	registered, err := c.Pods.Client.StorageV1().CSINodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("list the CSINodes: %w", err)
	}
	existing, err := c.Pods.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("list the Nodes: %w", err)
	}
	names := c.Pods.NodeNames()
	for _, item := range registered.Items {
		for _, driver := range item.Spec.Drivers {
			if driver.Name == ids.DriverName {
				names = append(names, item.Name)
			}
		}
	}
	for _, a := range h.attachments() {
		names = append(names, a.node)
	}
	for _, name := range sortedSet(names) {
		n := node{name: name}
		switch i := slices.IndexFunc(existing.Items, func(item corev1.Node) bool { return item.Name == name }); {
		case i < 0:
			n.off = "its Node is deleted"
		case outOfService(existing.Items[i]):
			n.off = "it is not ready, and tainted as out of service"
		}
		nodes = append(nodes, n)
	}
	return nodes, nil
}

func outOfService(n corev1.Node) bool {
	ready := slices.ContainsFunc(n.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
	return !ready && slices.ContainsFunc(n.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeOutOfService })
}

// testimony is what one pod has to say of the array.
type testimony struct {
	witness string
	// off is as in node. Such a one is not asked.
	off string
	// life holds the signs that the array is not lost, and doubts what leaves that open.
	life, doubts []string
}

// hear asks every running controller and every node.
func (c Cluster) hear(ctx context.Context, p *plan) []testimony {
	controllers := slices.DeleteFunc(driverpods.Fittest(c.Pods.Pods, driverpods.Controller, ""), func(pod *corev1.Pod) bool { return !mayAnswer(pod, p.nodes) })
	heard := make([]testimony, len(controllers)+len(p.nodes))
	inTurn(len(heard), func(i int) {
		ctx, cancel := context.WithTimeout(ctx, askTimeout)
		defer cancel()
		if i >= len(controllers) {
			heard[i] = c.hearNode(ctx, p, p.nodes[i-len(controllers)])
			return
		}
		// A pod's sysfs shows no sessions, unless it has its host's network.
		found, err := driverpods.Ask[ReachReport](ctx, c.Pods.Exec, controllers[i], []string{ReachQuestion}, p.ways)
		found.Paths = nil
		heard[i] = weigh("controller "+controllers[i].Name, p.ways, found, err)
	})
	if len(controllers) == 0 {
		heard = append(heard, testimony{witness: "controller", doubts: []string{"none is running: wait for one"}})
	}
	return heard
}

// mayAnswer leaves out a pod that only seems to run, because its node has stopped reporting.
func mayAnswer(pod *corev1.Pod, nodes []node) bool {
	return driverpods.Runs(pod) && pod.DeletionTimestamp == nil &&
		!slices.ContainsFunc(nodes, func(n node) bool { return n.name == pod.Spec.NodeName && n.off != "" })
}

func (c Cluster) hearNode(ctx context.Context, p *plan, n node) testimony {
	witness := "node " + n.name
	if n.off != "" {
		return testimony{witness: witness, off: n.off}
	}
	found, err := driverpods.AskNode[ReachReport](ctx, c.Pods, n.name, ReachQuestion, p.ways)
	if err != nil {
		err = fmt.Errorf("%w: bring it back or, once its power is off, delete its Node or taint it %s", err, corev1.TaintNodeOutOfService)
	}
	t := weigh(witness, p.ways, found, err)
	if _, pods := p.devicesOn(n.name); len(found.Paths) > 0 && len(pods) > 0 {
		t.life = append(t.life, "its volumes there are in use by pod "+strings.Join(pods, ", "))
	}
	return t
}

func weigh(witness string, asked ReachRequest, found ReachReport, err error) testimony {
	t := testimony{witness: witness}
	if err == nil && (len(found.APIs) != len(asked.APIs) || len(found.Portals) != len(asked.Portals)) {
		err = fmt.Errorf("it tried %d addresses of %d", len(found.APIs)+len(found.Portals), len(asked.APIs)+len(asked.Portals))
	}
	if err != nil {
		t.doubts = append(t.doubts, "it cannot be asked: "+err.Error())
		return t
	}
	note := func(kind string, probes []Probe) {
		for _, probe := range probes {
			if probe.Error == "" {
				t.life = append(t.life, fmt.Sprintf("%s %s answers", kind, probe.Address))
			} else if !probe.Silent {
				t.doubts = append(t.doubts, fmt.Sprintf("it cannot try %s %s: %s", kind, probe.Address, probe.Error))
			}
		}
	}
	note("the API at", found.APIs)
	note("portal", found.Portals)
	for _, path := range found.Paths {
		t.life = append(t.life, fmt.Sprintf("it has a live path to %s through %s", path.Target, path.Portal))
	}
	return t
}

// inTurn does the work for 0 to n-1, for a few at a time.
func inTurn(n int, work func(i int)) {
	var group errgroup.Group
	group.SetLimit(podsAtOnce)
	for i := range n {
		group.Go(func() error {
			work(i)
			return nil
		})
	}
	_ = group.Wait() // No work fails.
}

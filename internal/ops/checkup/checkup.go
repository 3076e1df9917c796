// Package checkup is doctor for a whole cluster. A controller's pod checks the arrays, and each node's pod its host.
package checkup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/rest"

	"github.com/lunar-csi/lunar/internal/fleet"
	"github.com/lunar-csi/lunar/internal/ops/doctor"
	"github.com/lunar-csi/lunar/internal/ops/driverpods"
	"github.com/lunar-csi/lunar/internal/ops/remote"
)

// Options say what to check.
type Options struct {
	API  *rest.Config
	Pods *driverpods.Set
	// ArraysOnly leaves out the nodes.
	ArraysOnly bool
	// Limit is the time for all of it. What has not answered by then has failed.
	Limit time.Duration
}

// Run checks the controllers, the arrays, the PersistentVolumes and the nodes. No part's failure stops another.
func Run(ctx context.Context, o Options) doctor.Report {
	ctx, cancel := context.WithTimeout(ctx, o.Limit)
	defer cancel()
	var (
		group   sync.WaitGroup
		r       doctor.Report
		volumes []doctor.Check
		nodes   []doctor.Part
	)
	group.Go(func() { r = o.checkArrays(ctx) })
	arrays, err := o.openArrays(ctx)
	var configured []*fleet.Array
	if err == nil {
		defer arrays.Close()
		configured = arrays.Fleet().Arrays()
		group.Go(func() { volumes = Volumes(ctx, arrays.Fleet(), o.API) })
	} else {
		volumes = []doctor.Check{{Name: "volumes", Status: doctor.Failed, Fix: mendExec(err),
			Detail: "neither the PersistentVolumes nor the nodes' way to the portals were checked: " + err.Error()}}
	}
	if !o.ArraysOnly {
		nodes = o.checkNodes(ctx, configured)
	}
	group.Wait()
	r.Cluster, r.Nodes = slices.Concat(o.controllers(), r.Cluster, volumes), nodes
	return r.Judged()
}

// openArrays leaves most of the time for the nodes.
func (o Options) openArrays(ctx context.Context) (*remote.Arrays, error) {
	ctx, cancel := context.WithTimeout(ctx, o.Limit/3)
	defer cancel()
	return remote.Open(ctx, o.Pods, remote.ToLook)
}

func (o Options) checkArrays(ctx context.Context) doctor.Report {
	r, err := driverpods.AskController[doctor.Report](ctx, o.Pods, "array-checks", struct{}{})
	if err != nil {
		return doctor.Report{Cluster: []doctor.Check{{Name: "arrays", Status: doctor.Failed, Detail: "not checked: " + err.Error(), Fix: mendExec(err)}}}
	}
	if !o.ArraysOnly {
		// The nodes try the portals themselves, and the controller need not reach them.
		for i := range r.Arrays {
			r.Arrays[i].Checks = slices.DeleteFunc(r.Arrays[i].Checks, func(c doctor.Check) bool { return c.Name == doctor.CheckPortal })
		}
	}
	return r
}

// controllers finds a replica that fails beside one that works, which no other check would.
func (o Options) controllers() (checks []doctor.Check) {
	ready := 0
	for _, pod := range driverpods.Fittest(o.Pods.Pods, driverpods.Controller, "") {
		switch {
		case pod.DeletionTimestamp != nil:
		case driverpods.Ready(pod):
			ready++
		default:
			checks = append(checks, doctor.Check{Name: "controller", Status: doctor.Warning, Fix: mendPod,
				Detail: fmt.Sprintf("pod %s/%s is not ready: %s", pod.Namespace, pod.Name, driverpods.WhyNotRunning(pod))})
		}
	}
	summary := doctor.Check{Name: "controller", Status: doctor.OK, Detail: fmt.Sprintf("ready pods: %d", ready)}
	if ready == 0 {
		summary = doctor.Check{Name: "controller", Status: doctor.Failed, Detail: "no pod is ready, so no volume is made, attached or detached", Fix: mendPod}
	}
	return append([]doctor.Check{summary}, checks...)
}

var mendPod = doctor.Fix{Text: "Mend what stops the pod: kubectl describe pod and kubectl logs say what."}

func mendExec(err error) doctor.Fix {
	if errors.Is(err, driverpods.ErrNotRunning) {
		return mendPod
	}
	return doctor.Fix{Text: "Check that kubectl exec works in that pod, and that this program is of the cluster's release. If it is only slow, raise --timeout."}
}

// Package inventory lists what the arrays hold, and compares it with what Kubernetes knows. It changes nothing.
package inventory

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/rest"

	"github.com/lunar-csi/lunar/internal/base/wait"
	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/internal/fleet"
	"github.com/lunar-csi/lunar/internal/fleet/listing"
	"github.com/lunar-csi/lunar/pkg/array"
)

// arrayContents is what one array has.
type arrayContents struct {
	array     *fleet.Array
	volumes   []Volume
	snapshots []array.Snapshot
	// complete tells that the list was read to its end.
	complete bool
	missing  []Missing
	problems []string
}

// Take lists a fleet's volumes within the time limit. Without api, it leaves Kubernetes out.
//
// The arrays are read first, so that whatever Kubernetes made a volume or a grant for is in its answer unless it
// has gone since. Then they are read again, since the volume or the grant may have gone with it.
func Take(ctx context.Context, f *fleet.Fleet, api *rest.Config, limit time.Duration) Report {
	r := Report{Version: reportVersion, Volumes: []Volume{}}
	if err := f.ReadLosses(ctx); err != nil {
		r.Problems = append(r.Problems, "find out which arrays were declared lost: "+err.Error())
	}
	for _, loss := range f.Losses() {
		r.LostArrays = append(r.LostArrays, loss.Array)
	}
	arrays := f.InService()
	contents := make([]*arrayContents, len(arrays))
	for i, a := range arrays {
		contents[i] = &arrayContents{array: a}
	}
	// Each step has a share of the time, so that a dead array leaves some for the rest.
	start := time.Now()
	each(ctx, contents, start.Add(limit/2), func(ctx context.Context, h *arrayContents) { h.read(ctx, f.Cluster()) })
	if api != nil {
		askCtx, cancel := context.WithDeadline(ctx, start.Add(limit/4*3))
		defer cancel()
		// A kubeconfig's credential plugin heeds no deadline.
		known, err := wait.Value(askCtx, func() (*cluster, error) { return readCluster(askCtx, api) })
		if err != nil {
			r.Problems = append(r.Problems, clusterProblem(api, err))
		} else {
			r.Kubernetes = serverName(api)
			r.Missing = known.outOfService(f)
			each(ctx, contents, start.Add(limit), func(ctx context.Context, h *arrayContents) {
				h.compare(ctx, f.Cluster(), known)
				h.findMissing(ctx, f.Cluster(), known)
			})
		}
	}
	markTwins(f.Cluster(), contents)
	for _, h := range contents {
		slices.SortFunc(h.volumes, func(a, b Volume) int { return cmp.Or(cmp.Compare(a.Claim, b.Claim), cmp.Compare(a.ID, b.ID)) })
		r.Volumes, r.Problems = append(r.Volumes, h.volumes...), append(r.Problems, h.problems...)
		r.Deferred = append(r.Deferred, h.deferred()...)
		r.Missing = append(r.Missing, h.missing...)
		if !h.complete {
			r.Unlisted = append(r.Unlisted, h.array.Name)
		}
	}
	slices.SortFunc(r.Missing, func(a, b Missing) int { return cmp.Compare(a.PersistentVolume, b.PersistentVolume) })
	return r
}

func each(ctx context.Context, contents []*arrayContents, deadline time.Time, step func(context.Context, *arrayContents)) {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	var wg sync.WaitGroup
	for _, h := range contents {
		wg.Go(func() { step(ctx, h) })
	}
	wg.Wait()
}

func (h *arrayContents) problem(format string, args ...any) {
	h.problems = append(h.problems, "array "+h.array.Name+": "+fmt.Sprintf(format, args...))
}

func (h *arrayContents) read(ctx context.Context, owner string) {
	const advice = "run csi-driver doctor, or raise --timeout"
	if err := h.array.VerifyNow(ctx); err != nil {
		h.problem("%v: %s", err, advice)
		return
	}
	volumes, err := listing.All(ctx, h.array.Backend.List)
	for _, volume := range volumes {
		if volume.Labels.Cluster == owner {
			h.volumes = append(h.volumes, describe(h.array, volume))
		}
	}
	h.complete = err == nil
	if !h.complete {
		h.problem("list its volumes, of which %d are shown: %v: %s", len(h.volumes), err, advice)
	} else if err := h.readSnapshots(ctx); err != nil {
		h.problem("list its snapshots: %v: %s", err, advice)
	}
}

func (h *arrayContents) readSnapshots(ctx context.Context) error {
	names := map[string][]string{}
	if snapshotter, ok := h.array.Backend.(array.Snapshotter); ok {
		snapshots, err := listing.All(ctx, listing.Snapshots(snapshotter))
		if err != nil {
			return err
		}
		h.snapshots = snapshots
		for _, snapshot := range snapshots {
			if !snapshot.Deleted {
				names[snapshot.Volume] = append(names[snapshot.Volume], snapshot.Name)
			}
		}
	}
	for i := range h.volumes {
		v := &h.volumes[i]
		v.Snapshots = append([]string{}, names[v.source.Handle]...)
		slices.Sort(v.Snapshots)
	}
	return nil
}

func describe(a *fleet.Array, source array.Volume) Volume {
	v := Volume{
		ID: ids.ID{Array: a.Name, Handle: source.Handle}.String(), Array: a.Name, Name: source.Name,
		SizeBytes: source.SizeBytes, UsedBytes: source.UsedBytes, Grants: []Grant{}, source: source, arraySerial: a.ProvenSerial(),
	}
	if labels := source.Labels; labels.ClaimName != "" {
		v.Claim = labels.ClaimNamespace + "/" + labels.ClaimName
	}
	if source.Deleted {
		v.State = Deleted
	} else if source.Incomplete {
		v.State = Incomplete
	}
	for _, g := range source.Grants {
		v.Grants = append(v.Grants, Grant{Node: g.Host.Name, Initiator: g.Host.IQN, Instance: g.Host.InstanceID, ReadOnly: g.ReadOnly})
	}
	return v
}

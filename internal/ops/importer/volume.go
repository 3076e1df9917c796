// Package importer takes over volumes that exist on an array, and describes them to Kubernetes.
package importer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/internal/fleet"
	"github.com/lunar-csi/lunar/pkg/array"
)

const maxReadableName = 48

// Volume is a volume with the array that holds it.
type Volume struct {
	array.Candidate
	Array *fleet.Array
}

func (v Volume) String() string { return fmt.Sprintf("volume %q on array %s", v.Name, v.Array.Name) }

// ID is what the volume's PersistentVolume has as its handle.
func (v Volume) ID() string { return ids.ID{Array: v.Array.Name, Handle: v.Handle}.String() }

// NewName returns a name for the volume's PersistentVolume. Names on an array can repeat, so the handle
// goes into the digest that ends it.
func (v Volume) NewName() string {
	length := ids.ShortestName(v.Array.Name) + 1 + min(len(v.Name), maxReadableName)
	return ids.NameOnArray(v.Array.Name, v.Name+" "+v.Handle, length)
}

// Backend proves the array's identity, and returns its means of import.
func Backend(ctx context.Context, a *fleet.Array) (array.Importer, error) {
	backend, ok := a.Backend.(array.Importer)
	if !ok {
		return nil, fmt.Errorf("array %s cannot import volumes", a.Name)
	}
	if err := a.Verify(ctx); err != nil {
		return nil, fmt.Errorf("array %s: %w", a.Name, err)
	}
	return backend, nil
}

// Locate finds the one volume that has any of the names on any of the arrays. Each array must answer, since
// a silent one could hold a second. One that was declared lost does not count.
func Locate(ctx context.Context, arrays []*fleet.Array, names ...string) (Volume, error) {
	var found []Volume
	var advice string
	for _, a := range arrays {
		backend, err := Backend(ctx, a)
		if errors.Is(err, fleet.ErrLost) && len(arrays) > 1 {
			continue
		}
		if err != nil {
			return Volume{}, err
		}
		for _, name := range names {
			switch candidate, err := backend.Locate(ctx, name); {
			case errors.Is(err, array.ErrNotFound):
				// An array may tell how to make the volume show.
				if len(names) == 1 {
					advice = ": " + err.Error()
				}
			case err != nil:
				return Volume{}, fmt.Errorf("look for %q on array %s: %w", name, a.Name, err)
			case !slices.ContainsFunc(found, func(v Volume) bool { return v.Array == a && v.Handle == candidate.Handle }):
				found = append(found, Volume{candidate, a})
			}
		}
	}
	switch len(found) {
	case 0:
		return Volume{}, fmt.Errorf("array %s has no volume named %s%s", fleet.Names(arrays), strings.Join(quoted(names), " or "), advice)
	case 1:
		return found[0], nil
	}
	return Volume{}, fmt.Errorf("both %s and %s match: rename the wrong one, or choose the array with --array", found[0], found[1])
}

func quoted(names []string) (texts []string) {
	for _, name := range names {
		texts = append(texts, fmt.Sprintf("%q", name))
	}
	return texts
}

// Consent is what the user allows an import to override.
type Consent struct {
	// RevokeIdle allows ending the access of hosts that are not connected.
	RevokeIdle bool
	// FromCluster is the one other cluster whose volumes may be taken.
	FromCluster string
}

// Check says why the cluster may not take the volume now.
func (v Volume) Check(cluster string, consent Consent) error {
	if _, err := ids.Parse(v.ID()); err != nil {
		return fmt.Errorf("%s cannot have an ID: %w", v, err)
	}
	switch owner := v.Labels.Cluster; {
	case v.Deleted:
		return fmt.Errorf("%s was deleted, and is kept only for its snapshots and clones", v)
	case v.Incomplete:
		return fmt.Errorf("%s was never finished, so it was never used", v)
	case owner != "" && owner != cluster && owner != consent.FromCluster:
		return fmt.Errorf("%s belongs to cluster %q: if that cluster is done with it, use import --from-cluster=%s", v, owner, owner)
	case len(v.Connected) > 0:
		return fmt.Errorf("%s is in use by %s: unmount it and log out there first", v, strings.Join(v.Connected, ", "))
	case len(v.Grants) > 0 && !consent.RevokeIdle:
		return fmt.Errorf("%s is open to %s: remove that access, or add --revoke-idle to end it for hosts that are not connected", v, v.Hosts())
	}
	return nil
}

// Hosts names those that have access to the volume.
func (v Volume) Hosts() string {
	var hosts []string
	for _, grant := range v.Grants {
		name := strings.Join(strings.Fields(grant.Host.Name+" "+grant.Host.IQN+" "+grant.Host.InstanceID), " ")
		if grant.Host.IQN == array.AnyInitiator {
			name = "every initiator"
		}
		hosts = append(hosts, name)
	}
	return strings.Join(hosts, ", ")
}

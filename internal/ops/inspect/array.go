package inspect

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/lunar-csi/lunar/internal/base/report"
	"github.com/lunar-csi/lunar/internal/base/wait"
	"github.com/lunar-csi/lunar/internal/csi/class"
	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/internal/csi/placement"
	"github.com/lunar-csi/lunar/internal/driver/config"
	"github.com/lunar-csi/lunar/internal/fleet"
	"github.com/lunar-csi/lunar/pkg/array"
)

// ArrayRequest asks about a volume that exists, or else about one that is to be made.
type ArrayRequest struct {
	VolumeID string `json:"volumeID,omitempty"`
	// Initiators are those of the nodes that want the volume.
	Initiators []string `json:"initiators,omitempty"`

	// Name is the one that the provisioner asks for.
	Name              string            `json:"name,omitempty"`
	SizeBytes         int64             `json:"sizeBytes,omitempty"`
	Parameters        map[string]string `json:"parameters,omitempty"`
	MutableParameters map[string]string `json:"mutableParameters,omitempty"`
}

// ArrayReport is what the controller would find.
type ArrayReport struct {
	Cluster string `json:"cluster"`
	// Refusal says why the config rules out the class or the volume's ID. No array is asked then.
	Refusal string `json:"refusal,omitempty"`
	// Lost tells that it is because an array was declared lost.
	Lost bool `json:"lost,omitempty"`
	// Arrays are the volume's own, or those that the class allows.
	Arrays []ArrayState `json:"arrays,omitempty"`
}

// ArrayState is one array's answer.
type ArrayState struct {
	Name     string            `json:"name"`
	Topology map[string]string `json:"topology,omitempty"`
	// CredentialFiles are the paths that its entry in the config names.
	CredentialFiles []string `json:"credentialFiles,omitempty"`
	// Error voids the fields after Denied.
	Error  string `json:"error,omitempty"`
	Denied bool   `json:"denied,omitempty"`
	// Volume is nil only if the array says that there is none.
	Volume *Volume `json:"volume,omitempty"`
	// NoRoom says why a new volume would not fit.
	NoRoom string `json:"noRoom,omitempty"`
	// InitiatorHolders has, for each initiator that holds grants, the node that they were given to.
	InitiatorHolders map[string]string `json:"initiatorHolders,omitempty"`
}

// Volume is a volume as its array has it.
type Volume struct {
	Name       string    `json:"name"`
	SizeBytes  int64     `json:"sizeBytes"`
	Cluster    string    `json:"cluster"`
	Incomplete bool      `json:"incomplete,omitempty"`
	Grants     []Grant   `json:"grants,omitempty"`
	Findings   []Finding `json:"findings,omitempty"`
}

// Grant is one host's access, with as much of the host as the array knows.
type Grant struct {
	Node       string `json:"node,omitempty"`
	IQN        string `json:"iqn,omitempty"`
	InstanceID string `json:"instanceID,omitempty"`
}

// Arrays asks the configured arrays, all at once.
func Arrays(ctx context.Context, live *config.Live, req ArrayRequest) ArrayReport {
	f := live.Fleet()
	found := ArrayReport{Cluster: f.Cluster()}
	// After a failure, Verify reads them again, and reports it for each array.
	_ = f.ReadLosses(ctx)
	arrays, ask, err := plan(f, req)
	if err != nil {
		found.Refusal, found.Lost = err.Error(), errors.Is(err, fleet.ErrLost)
		return found
	}
	found.Arrays = wait.All(arrays, func(a *fleet.Array) ArrayState {
		state := ArrayState{Name: a.Name, Topology: a.Topology, CredentialFiles: credentialFiles(live.Config().Entry(a.Name))}
		err := a.Verify(ctx)
		if err == nil {
			err = ask(ctx, a, &state)
		}
		state.Error, state.Denied = textOf(err), errors.Is(err, array.ErrDenied)
		return state
	})
	return found
}

type question func(context.Context, *fleet.Array, *ArrayState) error

func plan(f *fleet.Fleet, req ArrayRequest) ([]*fleet.Array, question, error) {
	if req.VolumeID == "" {
		c, err := class.Parse(f, req.Parameters, req.MutableParameters)
		return c.Arrays, askForRoom(f.Cluster(), c, req), err
	}
	id, err := ids.Parse(req.VolumeID)
	if err != nil {
		return nil, nil, err
	}
	if loss, lost := f.Loss(id.Array); lost {
		return nil, nil, loss.Err()
	}
	a, ok := f.Lookup(id.Array)
	if !ok {
		return nil, nil, fmt.Errorf("volume %s is on array %s, which is not in the config", id, id.Array)
	}
	return []*fleet.Array{a}, askForVolume(id.Handle, req.Initiators), nil
}

func askForRoom(cluster string, c class.Class, req ArrayRequest) question {
	return func(ctx context.Context, a *fleet.Array, state *ArrayState) error {
		traits := a.Backend.Traits()
		// The volume may have just been made, and have taken the last room itself.
		switch volume, err := a.Backend.Find(ctx, ids.NameOnArray(cluster, req.Name, traits.MaxNameLength)); {
		case err == nil:
			state.Volume = describe(volume)
			return nil
		case !errors.Is(err, array.ErrNotFound):
			return err
		}
		size, misfit := placement.Range{Required: req.SizeBytes}.Size(traits, 0)
		state.NoRoom = textOf(misfit)
		if reporter, ok := a.Backend.(array.CapacityReporter); ok && misfit == nil {
			capacity, err := reporter.Capacity(ctx, c.BackendParameters(traits))
			if err != nil {
				return err
			}
			if capacity.AvailableBytes < size {
				state.NoRoom = fmt.Sprintf("it has %s left to give", report.Bytes(capacity.AvailableBytes))
			}
		}
		return nil
	}
}

func askForVolume(handle string, initiators []string) question {
	return func(ctx context.Context, a *fleet.Array, state *ArrayState) error {
		volume, err := a.Backend.Get(ctx, handle)
		switch {
		case errors.Is(err, array.ErrNotFound) || err == nil && volume.Deleted:
			return nil
		case err != nil:
			return err
		}
		state.Volume = describe(volume)
		state.Volume.Findings, err = findingsOf(ctx, a, handle)
		if err != nil {
			return err
		}
		state.InitiatorHolders, err = holdersOf(ctx, a, initiators)
		return err
	}
}

func describe(volume array.Volume) *Volume {
	described := &Volume{Name: volume.Name, SizeBytes: volume.SizeBytes, Cluster: volume.Labels.Cluster, Incomplete: volume.Incomplete}
	for _, grant := range volume.Grants {
		described.Grants = append(described.Grants, Grant{Node: grant.Host.Name, IQN: grant.Host.IQN, InstanceID: grant.Host.InstanceID})
	}
	return described
}

func findingsOf(ctx context.Context, a *fleet.Array, handle string) (found []Finding, _ error) {
	reporter, ok := a.Backend.(array.HealthReporter)
	if !ok {
		return nil, nil
	}
	findings, err := reporter.VolumeHealth(ctx, handle)
	for _, f := range findings {
		found = append(found, Finding{Reason: f.Reason, Message: f.Message, Fatal: f.Severity > array.Degraded})
	}
	return found, err
}

func holdersOf(ctx context.Context, a *fleet.Array, initiators []string) (map[string]string, error) {
	inspector, ok := a.Backend.(array.HostInspector)
	if !ok {
		return nil, nil
	}
	holders := map[string]string{}
	for _, iqn := range initiators {
		held, err := inspector.InspectHost(ctx, iqn)
		if err != nil {
			return nil, err
		}
		if held.Grants > 0 && held.Name != "" {
			holders[iqn] = held.Name
		}
	}
	return holders, nil
}

// credentialFiles goes by the keys' names, since each back end has its own: tokenFile, passwordFile and so on.
func credentialFiles(entry config.Array) (paths []string) {
	var settings map[string]any
	if encoded, err := json.Marshal(entry); err != nil || json.Unmarshal(encoded, &settings) != nil {
		return nil
	}
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		if path, _ := settings[key].(string); path != "" && strings.HasSuffix(key, "File") && key != "caFile" {
			paths = append(paths, path)
		}
	}
	return paths
}

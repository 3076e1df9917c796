package kube

import (
	"context"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/internal/fleet"
	"github.com/lunar-csi/lunar/internal/fleet/serials"
)

var _ fleet.LossStore = Serials{}

// These keys cannot be an array's name, which has no dot.
func portalsKey(name string) string    { return name + ".portals" }
func revocationKey(name string) string { return name + ".revocation" }

// Notes is what the ConfigMap holds at one moment.
type Notes struct{ data map[string]string }

// Read returns the notes of the driver's namespace.
func (s Serials) Read(ctx context.Context) (Notes, error) {
	stored, err := s.Client.ConfigMaps(s.Namespace).Get(ctx, SerialsConfigMap, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return Notes{}, nil
	}
	if err != nil {
		return Notes{}, s.withAdvice(err)
	}
	return Notes{stored.Data}, nil
}

// Of returns the zero note for a name that has none.
func (n Notes) Of(name string) (serials.Note, error) {
	text, noted := n.data[name]
	if !noted {
		return serials.Note{}, nil
	}
	return serials.Decode([]byte(text))
}

// All passes over a note that cannot be read. That one admits no array, and must not stop the others.
func (n Notes) All() map[string]serials.Note {
	all := map[string]serials.Note{}
	for name := range n.data {
		if note, err := n.Of(name); err == nil && ids.ValidArrayName(name) {
			all[name] = note
		}
	}
	return all
}

// Portals returns those that an array had when it was last asked.
func (n Notes) Portals(name string) ([]string, error) {
	text, noted := n.data[portalsKey(name)]
	if !noted {
		return nil, nil
	}
	return serials.DecodePortals([]byte(text))
}

// Revocation returns the zero value unless one is under way.
func (n Notes) Revocation(name string) (fleet.Revocation, error) {
	text, noted := n.data[revocationKey(name)]
	if !noted {
		return fleet.Revocation{}, nil
	}
	return serials.DecodeRevocation([]byte(text))
}

func (n Notes) losses(wanted func(serials.Note) bool) (losses []fleet.Loss) {
	all := n.All()
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if loss, lost := all[name].Loss(name); lost && wanted(all[name]) {
			losses = append(losses, loss)
		}
	}
	return losses
}

// Losses implements fleet.LossReader. As in Remember, a note binds whatever cluster it was made for.
func (s Serials) Losses(ctx context.Context) ([]fleet.Loss, error) {
	notes, err := s.Read(ctx)
	return notes.losses(func(serials.Note) bool { return true }), err
}

// RecallLosses implements serials.Place. As Recall does, it passes over another cluster's notes.
func (s Serials) RecallLosses(ctx context.Context) (losses []fleet.Loss, _ error) {
	found, err := s.find(ctx)
	if err != nil && s.Optional {
		klog.V(1).InfoS("Going on without the cluster's notes of lost arrays", "err", err)
		return nil, nil
	}
	for _, stored := range found {
		losses = append(losses, Notes{stored.Data}.losses(func(note serials.Note) bool { return note.Cluster == s.Cluster })...)
	}
	return losses, err
}

// NoteLosses implements fleet.LossStore.
func (s Serials) NoteLosses(ctx context.Context, losses ...fleet.Loss) error {
	return s.change(ctx, func(data map[string]string) error {
		for _, loss := range losses {
			note, err := Notes{data}.Of(loss.Array)
			if err != nil {
				return fmt.Errorf("array %s: %w", loss.Array, err)
			}
			if note.Serial != "" && note.Serial != loss.Serial {
				return fmt.Errorf("the name %s now stands for serial %q, and the lost array has %q: look at it again", loss.Array, note.Serial, loss.Serial)
			}
			noted, _ := note.Loss(loss.Array)
			text, err := serials.EncodeLoss(s.Cluster, noted.Merge(loss))
			if err != nil {
				return err
			}
			data[loss.Array] = string(text)
		}
		return nil
	})
}

// NotePortals implements fleet.LossStore.
func (s Serials) NotePortals(ctx context.Context, name string, portals []string) error {
	return s.change(ctx, func(data map[string]string) error {
		text, err := serials.EncodePortals(portals)
		data[portalsKey(name)] = string(text)
		return err
	})
}

// Revocation implements fleet.LossStore.
func (s Serials) Revocation(ctx context.Context, name string) (fleet.Revocation, error) {
	notes, err := s.Read(ctx)
	if err != nil {
		return fleet.Revocation{}, err
	}
	return notes.Revocation(name)
}

// NoteRevocation implements fleet.LossStore.
func (s Serials) NoteRevocation(ctx context.Context, name string, r fleet.Revocation) error {
	return s.change(ctx, func(data map[string]string) error {
		if len(r.Unconfirmed) == 0 && r.Failure == "" {
			delete(data, revocationKey(name))
			return nil
		}
		text, err := serials.EncodeRevocation(r)
		data[revocationKey(name)] = string(text)
		return err
	})
}

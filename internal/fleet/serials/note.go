// Package serials keeps, for good, the serial of the array that each name in the config stands for, and whether it is lost.
package serials

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/lunar-csi/lunar/internal/fleet"
)

const (
	noteVersion = 1
	// Only the note of a lost array has this version, so that a driver that knows nothing of losses refuses that array alone.
	lostVersion = 2
)

// ErrRetired is the refusal to forget a lost array.
var ErrRetired = errors.New("it was declared lost, so its name is retired for good: give the array a new name")

// Note is what is stored for one array's name.
type Note struct {
	Version int    `json:"version"`
	Cluster string `json:"cluster"`
	Serial  string `json:"serial"`
	// Lost and Revoked are the times of a [fleet.Loss].
	Lost    time.Time `json:"lost,omitzero"`
	Revoked time.Time `json:"revoked,omitzero"`
}

// Loss reports false, with the zero loss, unless the array of this note was declared lost.
func (n Note) Loss(name string) (_ fleet.Loss, lost bool) {
	if n.Lost.IsZero() {
		return fleet.Loss{}, false
	}
	return fleet.Loss{Array: name, Serial: n.Serial, Declared: n.Lost, Revoked: n.Revoked}, true
}

// Encode returns a note in its stored form.
func Encode(cluster, serial string) ([]byte, error) {
	data, err := json.Marshal(Note{Version: noteVersion, Cluster: cluster, Serial: serial})
	return append(data, '\n'), err
}

// EncodeLoss returns the note of a lost array in its stored form.
func EncodeLoss(cluster string, loss fleet.Loss) ([]byte, error) {
	data, err := json.Marshal(Note{
		Version: lostVersion, Cluster: cluster, Serial: loss.Serial,
		Lost: loss.Declared.UTC().Truncate(time.Second), Revoked: loss.Revoked.UTC().Truncate(time.Second),
	})
	return append(data, '\n'), err
}

// Decode is the inverse of both. A damaged note is an error, since ignoring it would admit any array.
func Decode(data []byte) (Note, error) {
	var note Note
	err := json.Unmarshal(data, &note)
	switch {
	case note.Version > lostVersion:
		return Note{}, fmt.Errorf("the note has version %d, and this driver reads version %d: upgrade the driver", note.Version, lostVersion)
	case err != nil:
	case (note.Version == lostVersion) == note.Lost.IsZero():
		err = errors.New("its version and its time of loss disagree")
	case note.Version < noteVersion || note.Version == noteVersion && note.Serial == "":
		err = errors.New("it lacks its version or its serial")
	}
	if err != nil {
		return Note{}, fmt.Errorf("the note is damaged: %w: check that the config points at the right array, then remove the note", err)
	}
	return note, nil
}

// Place is somewhere that notes are kept, as an operator's command sees it.
type Place interface {
	fmt.Stringer
	// Recall returns the serial that is noted for an array's name, or "".
	Recall(ctx context.Context, name string) (string, error)
	// RecallLosses returns the arrays that are noted as lost.
	RecallLosses(ctx context.Context) ([]fleet.Loss, error)
	// Forget removes the note for a name, even a damaged one, and reports whether there was one.
	// That of a lost array stays, with [ErrRetired].
	Forget(ctx context.Context, name string) (bool, error)
}

// ReadOnly returns a store for commands that must respect the controller's notes, and leave writing them to it.
func ReadOnly(places ...Place) Reader { return &readOnly{places: places} }

// Reader is what [ReadOnly] returns.
type Reader interface {
	fleet.SerialStore
	fleet.LossReader
}

type readOnly struct {
	places []Place
	memory fleet.SerialMemory
}

func (h *readOnly) Remember(ctx context.Context, name, serial string) (string, error) {
	for _, place := range h.places {
		if noted, err := place.Recall(ctx, name); err != nil || noted != "" && noted != serial {
			return noted, err
		}
	}
	return h.memory.Remember(ctx, name, serial)
}

func (h *readOnly) Losses(ctx context.Context) (losses []fleet.Loss, _ error) {
	for _, place := range h.places {
		noted, err := place.RecallLosses(ctx)
		if err != nil {
			return nil, err
		}
		losses = append(losses, noted...)
	}
	return losses, nil
}

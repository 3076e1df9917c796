package serials

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/lunar-csi/lunar/internal/fleet"
	"github.com/lunar-csi/lunar/pkg/array"
)

const revocationVersion = 1

type revocationNote struct {
	Version     int          `json:"version"`
	Unconfirmed []notedGrant `json:"unconfirmed,omitempty"`
	Failure     string       `json:"failure,omitempty"`
}

type notedGrant struct {
	Handle   string `json:"handle"`
	Node     string `json:"node,omitempty"`
	IQN      string `json:"iqn,omitempty"`
	Instance string `json:"instance,omitempty"`
}

// EncodeRevocation returns the stored form of a revocation that is under way.
func EncodeRevocation(r fleet.Revocation) ([]byte, error) {
	note := revocationNote{Version: revocationVersion, Failure: r.Failure}
	for _, g := range r.Unconfirmed {
		note.Unconfirmed = append(note.Unconfirmed, notedGrant{Handle: g.Handle, Node: g.Host.Name, IQN: g.Host.IQN, Instance: g.Host.InstanceID})
	}
	data, err := json.Marshal(note)
	return append(data, '\n'), err
}

// DecodeRevocation is the inverse of EncodeRevocation.
func DecodeRevocation(data []byte) (fleet.Revocation, error) {
	var note revocationNote
	err := json.Unmarshal(data, &note)
	switch {
	case note.Version > revocationVersion:
		return fleet.Revocation{}, fmt.Errorf("the note of its revocation has version %d, and this driver reads version %d: upgrade the driver",
			note.Version, revocationVersion)
	case err == nil && note.Version != revocationVersion:
		err = errors.New("it lacks its version")
	}
	if err != nil {
		return fleet.Revocation{}, fmt.Errorf("the note of its revocation is damaged: %w: end the nodes' sessions on the array, then remove the note", err)
	}
	r := fleet.Revocation{Failure: note.Failure}
	for _, g := range note.Unconfirmed {
		r.Add(fleet.OldGrant{Handle: g.Handle, Host: array.Host{Name: g.Node, IQN: g.IQN, InstanceID: g.Instance}})
	}
	return r, nil
}

package serials

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
)

const portalsVersion = 1

type portalsNote struct {
	Version int      `json:"version"`
	Portals []string `json:"portals"`
}

// EncodePortals returns the stored form of an array's portals, whatever their order.
func EncodePortals(portals []string) ([]byte, error) {
	data, err := json.Marshal(portalsNote{Version: portalsVersion, Portals: slices.Sorted(slices.Values(portals))})
	return append(data, '\n'), err
}

// DecodePortals is the inverse of EncodePortals.
func DecodePortals(data []byte) ([]string, error) {
	var note portalsNote
	err := json.Unmarshal(data, &note)
	switch {
	case note.Version > portalsVersion:
		return nil, fmt.Errorf("the note of its portals has version %d, and this driver reads version %d: upgrade the driver", note.Version, portalsVersion)
	case err == nil && note.Version != portalsVersion:
		err = errors.New("it lacks its version")
	}
	if err != nil {
		return nil, fmt.Errorf("the note of its portals is damaged: %w: correct or remove it", err)
	}
	return note.Portals, nil
}

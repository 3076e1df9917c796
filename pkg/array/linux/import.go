package linux

import (
	"context"
	"encoding/json"
	"net/http"

	"github.com/lunar-csi/lunar/internal/agent/wire"
	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/pkg/array/internal/kit"
	"github.com/lunar-csi/lunar/pkg/array/internal/rest"
)

const formerVersion = 1

// former leaves out the grants that an import revokes: they cannot be given again without their CHAP secrets.
type former struct {
	Version int         `json:"version"`
	Labels  wire.Labels `json:"labels"`
}

func (c *Client) Locate(ctx context.Context, name string) (array.Candidate, error) {
	volume, err := c.Find(ctx, name)
	if err != nil {
		return array.Candidate{}, err
	}
	connected, err := c.Connected(ctx, volume.Handle)
	if err != nil {
		return array.Candidate{}, err
	}
	note := kit.JSON(former{Version: formerVersion, Labels: wire.Labels(volume.Labels)})
	return array.Candidate{Volume: volume, Connected: connected, Former: note}, nil
}

func (c *Client) Import(ctx context.Context, req array.ImportRequest) (array.Volume, error) {
	return c.transfer(ctx, req.Handle, wire.Transfer{Labels: wire.Labels(req.Labels), RevokeIdle: req.RevokeIdle})
}

func (c *Client) Release(ctx context.Context, handle, note string) error {
	var was former
	if err := json.Unmarshal([]byte(note), &was); err != nil || was.Version != formerVersion {
		return array.Errorf(array.ErrInvalid, "the note on volume %s from before its import is damaged, or from a later release", handle)
	}
	volume, err := c.Get(ctx, handle)
	if err != nil || volume.Labels == array.Labels(was.Labels) {
		return err
	}
	_, err = c.transfer(ctx, handle, wire.Transfer{Labels: was.Labels})
	return err
}

func (c *Client) transfer(ctx context.Context, handle string, body wire.Transfer) (array.Volume, error) {
	volume, err := c.onVolume(ctx, handle, rest.Request{Method: http.MethodPost, Path: []string{"transfer"}, JSON: body})
	return volume, answered(err, volume.Labels.Cluster == body.Labels.Cluster, "the transfer of volume "+handle)
}

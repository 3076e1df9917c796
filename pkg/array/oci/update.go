package oci

import (
	"context"
	"maps"
	"net/http"
	"strconv"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/core"

	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/pkg/array/internal/kit"
)

const (
	keyDescription = "description"
	keyVPUs        = "vpusPerGB"
	keyKMSKey      = "kmsKeyID"
	// From ultraHighVPUs on, attachments are multipath, and Oracle's own software logs in to them.
	ultraHighVPUs = 30
)

// parameters are those of a class. Nil is not set.
type parameters struct {
	description *string
	vpus        *int64
	kmsKey      *string
}

func parseParameters(values map[string]string) (p parameters, _ error) {
	for key, value := range values {
		switch key {
		case keyDescription:
			p.description = &value
		case keyVPUs:
			vpus, err := strconv.ParseInt(strings.TrimSpace(value), 10, 64)
			if err != nil || vpus < 0 || vpus%10 != 0 || vpus >= ultraHighVPUs {
				return p, array.Errorf(array.ErrInvalid, "%s is %.40q: want 0, 10 or 20; higher levels need Oracle's own multipath software", key, value)
			}
			p.vpus = &vpus
		case keyKMSKey:
			p.kmsKey = new(strings.TrimSpace(value))
			if !isOCID("key", *p.kmsKey) {
				return p, array.Errorf(array.ErrInvalid, "%s is %.40q: want the OCID of a Vault key, which starts with ocid1.key", key, value)
			}
		}
	}
	return p, kit.CheckKeys(values, keyDescription, keyVPUs, keyKMSKey)
}

// applyTo returns the tags with the description in them.
func (p parameters) applyTo(tags map[string]string) map[string]string {
	applied := map[string]string{}
	maps.Copy(applied, tags)
	if deref(p.description) != "" {
		applied[tagDescription] = *p.description
	} else if p.description != nil {
		delete(applied, tagDescription)
	}
	return applied
}

func (b *backend) Expand(ctx context.Context, handle string, sizeBytes int64) (expanded array.Volume, err error) {
	lacks := func(v core.Volume) (details core.UpdateVolumeDetails) {
		if deref(v.SizeInGBs) < inGB(sizeBytes) {
			details.SizeInGBs = new(inGB(sizeBytes))
		}
		return details
	}
	err = b.locked(ctx, handle, func(ctx context.Context) error {
		v, err := b.update(ctx, handle, lacks)
		if err == nil {
			expanded, err = b.withGrants(ctx, v)
		}
		return err
	})
	return expanded, asNoSpace(err)
}

func (b *backend) Modify(ctx context.Context, handle string, values map[string]string) error {
	p, err := parseParameters(values)
	if err != nil {
		return err
	}
	if p.kmsKey != nil {
		return array.Errorf(array.ErrInvalid, "%s can be set only on a new volume", keyKMSKey)
	}
	lacks := func(v core.Volume) core.UpdateVolumeDetails {
		details := retag(v, p.applyTo(v.FreeformTags))
		if p.vpus != nil && *p.vpus != deref(v.VpusPerGB) {
			details.VpusPerGB = p.vpus
		}
		return details
	}
	return b.locked(ctx, handle, func(ctx context.Context) error {
		_, err := b.update(ctx, handle, lacks)
		return err
	})
}

// difference returns what a volume still lacks; the zero value is nothing.
type difference func(core.Volume) core.UpdateVolumeDetails

func (d difference) none(v core.Volume) bool {
	details := d(v)
	return details.SizeInGBs == nil && details.VpusPerGB == nil && details.FreeformTags == nil
}

func retag(v core.Volume, tags map[string]string) core.UpdateVolumeDetails {
	if maps.Equal(v.FreeformTags, tags) {
		return core.UpdateVolumeDetails{}
	}
	return core.UpdateVolumeDetails{FreeformTags: tags}
}

// update sends what a volume lacks, and waits until it has it. An update replaces all tags, so it is tied to
// the read that it was made from: a tag that the user adds in between is not lost.
func (b *backend) update(ctx context.Context, handle string, lacks difference) (core.Volume, error) {
	if _, err := b.awaitUsable(ctx, handle); err != nil {
		return core.Volume{}, err
	}
	err := pace.Poll(ctx, func() (string, error) {
		current, err := read(ctx, b.storage().GetVolume, core.GetVolumeRequest{VolumeId: &handle})
		if err == nil && deref(current.Id) != handle {
			err = notAbout("this volume")
		}
		if err != nil || lacks.none(current.Volume) {
			return "", err
		}
		details := lacks(current.Volume)
		if err := checkTags(details.FreeformTags); err != nil {
			return "", err
		}
		_, err = change(ctx, b.storage().UpdateVolume, core.UpdateVolumeRequest{VolumeId: &handle, UpdateVolumeDetails: details, IfMatch: current.Etag})
		if statusOf(err) == http.StatusPreconditionFailed {
			return "others to stop changing it", nil
		}
		return "", err
	})
	if err != nil {
		return core.Volume{}, failed("update volume "+handle, manageVolumes, err)
	}
	// What it no longer lacks may be the work of an earlier try.
	kit.NoteChange(ctx)
	return b.awaitVolume(ctx, handle, "take the change", lacks.none)
}

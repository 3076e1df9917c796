package truenas

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/pkg/array/internal/kit"
)

// savedTargetPrefix and a number from 0 name the properties that hold a savedTarget, which may outgrow one.
const savedTargetPrefix = "lunar:target."

// savedTarget is a copy of a target's settings. It is on the zvol from before Lunar deletes the target
// until the target is whole again, so that no interruption loses them.
type savedTarget struct {
	Version int `json:"version"`
	// Zvol tells the copy from one that was replicated from elsewhere.
	Zvol   string         `json:"zvol"`
	Target targetSettings `json:"target"`
	LUN    int            `json:"lun"`
}

func (s savedTarget) properties() (parts []userProperty) {
	for part := range slices.Chunk([]rune(kit.JSON(s)), maxValueLength) {
		parts = append(parts, userProperty{Key: savedTargetPrefix + strconv.Itoa(len(parts)), Value: string(part)})
	}
	return parts
}

// keys returns the names of the zvol's properties that start with a prefix.
func (v *volume) keys(prefix string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(v.zvol.User)), func(key string) bool { return !strings.HasPrefix(key, prefix) })
}

// readSavedTarget returns nil while the target is whole, since its own settings may be newer.
func (v *volume) readSavedTarget() (*savedTarget, error) {
	parts := len(v.keys(savedTargetPrefix))
	if parts == 0 || v.mapping != nil {
		return nil, nil
	}
	var text strings.Builder
	for i := range parts {
		text.WriteString(v.zvol.User[savedTargetPrefix+strconv.Itoa(i)].Raw)
	}
	var saved savedTarget
	if json.Unmarshal([]byte(text.String()), &saved) != nil || saved.Version != formatVersion {
		return nil, array.Errorf(array.ErrUnavailable, "the settings of the target of zvol %s, in its properties %s*, are damaged or from a newer Lunar: "+
			"export the zvol again in TrueNAS, or remove those properties to get a target with default settings", v.zvol.ID, savedTargetPrefix)
	}
	if saved.Zvol != v.zvol.ID {
		return nil, nil
	}
	return &saved, nil
}

func (v *volume) copyOfTarget() savedTarget {
	saved := savedTarget{Version: formatVersion, Zvol: v.zvol.ID, Target: v.target.targetSettings}
	if v.mapping != nil {
		saved.LUN = v.mapping.LUN
	}
	return saved
}

func (c *change) saveTarget(ctx context.Context, v *volume) error {
	return c.replaceSavedTarget(ctx, v, v.copyOfTarget().properties())
}

func (c *change) forgetSavedTarget(ctx context.Context, v *volume) error {
	v.saved = nil
	return c.replaceSavedTarget(ctx, v, nil)
}

func (c *change) replaceSavedTarget(ctx context.Context, v *volume, parts []userProperty) error {
	changes := slices.Clone(parts)
	for _, key := range v.keys(savedTargetPrefix) {
		if !slices.ContainsFunc(parts, func(part userProperty) bool { return part.Key == key }) {
			changes = append(changes, unset(key))
		}
	}
	if len(changes) == 0 {
		return nil
	}
	if err := c.setProperties(ctx, v.zvol.ID, changes...); err != nil {
		return err
	}
	// The next step rests on what the box has stored, and not on what it agreed to.
	stored, err := c.loadZvol(ctx, v.handle)
	if err != nil {
		return err
	}
	v.zvol = stored.zvol
	if slices.ContainsFunc(changes, func(p userProperty) bool { return v.zvol.User[p.Key].Raw != p.Value }) {
		return notApplied("change the properties %s* of zvol %s", savedTargetPrefix, v.zvol.ID)
	}
	return nil
}

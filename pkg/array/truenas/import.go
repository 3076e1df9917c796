package truenas

import (
	"context"
	"encoding/json"
	"path"
	"slices"
	"strings"

	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/pkg/array/internal/kit"
)

// former is a volume's state before an import.
type former struct {
	Version int    `json:"version"`
	Zvol    string `json:"zvol"`
	Record  record `json:"record,omitzero"`
	Extent  bool   `json:"extent"`
	// Target is nil if the extent was not mapped.
	Target *targetSettings `json:"target,omitempty"`
	LUN    int             `json:"lun"`
	// Group tells that Lunar had made a group already, and Members what hosts it listed.
	Group   bool     `json:"group,omitempty"`
	Members []string `json:"members,omitempty"`
}

func (v *volume) former() former {
	f := former{Version: formatVersion, Zvol: v.zvol.ID, Record: v.record, Extent: v.extent != nil, Group: v.group != nil}
	if v.mapping != nil && v.target != nil {
		f.Target, f.LUN = &v.target.targetSettings, v.mapping.LUN
	} else if v.saved != nil && v.extent != nil {
		f.Target, f.LUN = &v.saved.Target, v.saved.LUN
	}
	if v.group != nil {
		f.Members = without(v.group.members(), array.AnyInitiator)
	}
	return f
}

// Locate takes a zvol's full name, its name in the dataset, or the IQN of its target.
func (b *backend) Locate(ctx context.Context, name string) (array.Candidate, error) {
	handle, err := b.resolve(ctx, strings.TrimSpace(name))
	if err != nil {
		return array.Candidate{}, err
	}
	v, err := b.load(ctx, handle)
	if err != nil {
		return array.Candidate{}, err
	}
	if err := b.checkImportable(ctx, v); err != nil {
		return array.Candidate{}, err
	}
	connected, err := b.connected(ctx, v)
	candidate := array.Candidate{Volume: b.report(v), Connected: connected, Former: kit.JSON(v.former())}
	if warning := v.networksWarning(); warning != "" {
		candidate.Warnings = []string{warning}
	}
	return candidate, err
}

func (b *backend) LocateTarget(ctx context.Context, target string, lun int) (array.Candidate, error) {
	zvol, err := b.zvolOfTarget(ctx, strings.ToLower(strings.TrimSpace(target)), lun)
	if err != nil {
		return array.Candidate{}, err
	}
	return b.Locate(ctx, zvol)
}

// resolve returns the handle that a name stands for, or says why the zvol can have none.
func (b *backend) resolve(ctx context.Context, name string) (handle string, err error) {
	fullName := zvolOfDisk(name)
	if strings.HasPrefix(strings.ToLower(name), "iqn.") && !strings.Contains(name, "/") {
		fullName, err = b.zvolOfTarget(ctx, strings.ToLower(name), array.AnyLUN)
		if err != nil {
			return "", err
		}
	} else if !strings.Contains(fullName, "/") {
		fullName = b.fullName(fullName)
	}
	if handle, ok := b.handleOf(fullName); ok && zvolName.MatchString(handle) {
		return handle, nil
	}
	if !datasetName.MatchString(fullName) || len(fullName) > maxValueLength {
		return "", noSuch("zvol", fullName)
	}
	switch rows, err := b.datasets(ctx, filter{"id", "=", fullName}); {
	case err != nil:
		return "", err
	case len(rows) == 0 || rows[0].Type != "VOLUME":
		return "", noSuch("zvol", fullName)
	case path.Dir(fullName) != b.dataset:
		return "", array.Errorf(array.ErrInvalid, "zvol %s is not directly in dataset %s: import it through an array whose dataset is %s",
			fullName, b.dataset, path.Dir(fullName))
	}
	return "", array.Errorf(array.ErrInvalid, "the name of zvol %s does not fit a volume ID: rename it to at most %d characters "+
		"that start with a letter or digit and have no space", fullName, maxZvolNameLength)
}

func (b *backend) zvolOfTarget(ctx context.Context, iqn string, lun int) (string, error) {
	config, err := b.iscsiConfig(ctx)
	if err != nil {
		return "", err
	}
	name, ours := strings.CutPrefix(iqn, strings.ToLower(config.Basename)+":")
	if !ours || len(name) > maxValueLength {
		return "", noSuch("target", iqn)
	}
	targets, err := queryIn[targetRow](ctx, b, "target", "name", name)
	if err != nil {
		return "", err
	}
	mappings, err := queryIn[mappingRow](ctx, b, "targetextent", "target", kit.Map(targets, func(t targetRow) int { return t.ID })...)
	if err != nil {
		return "", err
	}
	mappings = slices.DeleteFunc(mappings, func(m mappingRow) bool { return lun != array.AnyLUN && m.LUN != lun })
	extents, err := queryIn[extentRow](ctx, b, "extent", "id", kit.Map(mappings, func(m mappingRow) int { return m.Extent })...)
	disks := kit.Map(extents, func(e extentRow) string { return zvolOfDisk(e.Disk) })
	switch {
	case err != nil:
		return "", err
	case len(disks) > 1:
		return "", array.Errorf(array.ErrInvalid, "target %s exports several disks, %s: give each a target of its own", iqn, strings.Join(disks, ", "))
	case len(disks) == 0 || disks[0] == "":
		return "", noSuch("zvol behind target", iqn)
	}
	return disks[0], nil
}

// Import keeps the extent, and so the disk's WWID and sector size. It writes the record last, so that a
// volume is this cluster's only once nobody else can reach it.
func (b *backend) Import(ctx context.Context, req array.ImportRequest) (array.Volume, error) {
	return changeAndGet(ctx, b, req.Handle, b.load, func(ctx context.Context, c *change, v *volume) error {
		r := newRecord(v.handle, req.Labels)
		r.Target = v.targetName()
		if err := r.checkSize(); err != nil {
			return err
		}
		if len(v.admitted) > 0 && !req.RevokeIdle {
			return array.Errorf(array.ErrInUse, "zvol %s admits initiator %s", v.zvol.ID, strings.Join(v.admitted, ", "))
		}
		if err := runSteps(ctx, v, b.checkImportable, b.checkIdle); err != nil {
			return err
		}
		setup, err := b.portalSetup(ctx)
		if err != nil {
			return err
		}
		if err := c.retireGrantIDs(ctx, v); err != nil {
			return err
		}
		if err := c.admit(ctx, v, nil); err != nil {
			return err
		}
		if err := c.export(ctx, v, setup.ruleWithoutCHAP()); err != nil {
			return err
		}
		// A host may have logged in just before its access ended.
		if err := b.checkIdle(ctx, v); err != nil {
			return err
		}
		return c.setProperties(ctx, v.zvol.ID, set(volumeKey, r))
	})
}

// retireGrantIDs makes sure that access which a release gives back counts as a new grant.
func (c *change) retireGrantIDs(ctx context.Context, v *volume) error {
	var notes []userProperty
	for _, iqn := range v.admitted {
		if note, _ := v.note(iqn); note.ID != "" {
			note.ID = ""
			notes = append(notes, set(grantKey(iqn), note))
		}
	}
	if len(notes) == 0 {
		return nil
	}
	return c.setProperties(ctx, v.zvol.ID, notes...)
}

func (b *backend) checkIdle(ctx context.Context, v *volume) error {
	connected, err := b.connected(ctx, v)
	if len(connected) > 0 {
		return array.Errorf(array.ErrInUse, "%s is logged in to the target of zvol %s: log it out first", strings.Join(connected, ", "), v.zvol.ID)
	}
	return err
}

func (b *backend) Release(ctx context.Context, handle, note string) error {
	return runChange(ctx, b, handle, b.load, func(ctx context.Context, c *change, v *volume) error {
		var f former
		if json.Unmarshal([]byte(note), &f) != nil || f.Version != formatVersion || f.Zvol != v.zvol.ID || f.Target != nil && !f.Extent {
			return array.Errorf(array.ErrInvalid, "the note of how zvol %s was before its import is damaged, of another zvol, or from a newer Lunar", v.zvol.ID)
		}
		if v.record != f.Record && v.record.Cluster != b.cluster && v.record.Cluster != "" {
			return array.Errorf(array.ErrInUse, "zvol %s now belongs to cluster %s", v.zvol.ID, v.record.Cluster)
		}
		if v.group != nil {
			if granted := without(without(v.group.members(), array.AnyInitiator), f.Members...); len(granted) > 0 {
				return array.Errorf(array.ErrInUse, "zvol %s is granted to initiator %s", v.zvol.ID, granted[0])
			}
		}
		// Before the import, and after the release, the sessions are the owner's.
		if v.record != f.Record {
			if err := b.checkIdle(ctx, v); err != nil {
				return err
			}
		}
		if err := c.forgetTargetUser(ctx, v); err != nil {
			return err
		}
		if err := c.restoreExport(ctx, v, f); err != nil {
			return err
		}
		if err := c.forgetSavedTarget(ctx, v); err != nil || v.record == f.Record {
			return err
		}
		if f.Record == (record{}) {
			return c.setProperties(ctx, v.zvol.ID, unset(volumeKey))
		}
		return c.setProperties(ctx, v.zvol.ID, set(volumeKey, f.Record))
	})
}

func (c *change) restoreExport(ctx context.Context, v *volume, f former) error {
	switch {
	case !f.Extent && v.group == nil && v.mapping != nil, f.Target == nil && f.Extent && v.group == nil:
		// What is there now is not Lunar's work.
		return nil
	case !f.Extent:
		return c.unexport(ctx, v)
	case f.Target == nil:
		return runSteps(ctx, v, c.dropTarget, c.dropAuth, c.dropGroup)
	case v.extent == nil:
		return array.Errorf(array.ErrInvalid, "the extent of zvol %s was deleted, so its export cannot be restored: export it again in TrueNAS", v.zvol.ID)
	}
	if err := c.checkAuthExists(ctx, v, f.Target.Groups); err != nil {
		return err
	}
	// Another driver finds the volume by its target's name. Lunar does not, and its own keeps the newest.
	fromOtherDriver := f.Record == (record{}) && v.record != f.Record
	if fromOtherDriver && v.targetName() != f.Target.Name {
		if err := c.dropTargetForRename(ctx, v, f.Target.Name); err != nil {
			return err
		}
	}
	// What a fence saved is newer than the note.
	settings := *f.Target
	if v.saved != nil {
		settings = v.saved.Target
		settings.Groups = f.Target.Groups
	}
	if err := c.setTarget(ctx, v, settings, f.LUN); err != nil {
		return err
	}
	if !f.Group {
		return runSteps(ctx, v, c.dropAuth, c.dropGroup)
	}
	if v.group != nil && slices.Equal(v.group.members(), f.Members) {
		return nil
	}
	return c.admit(ctx, v, f.Members)
}

// checkAuthExists keeps a target from going back to credentials that are gone, which would be none at all.
func (c *change) checkAuthExists(ctx context.Context, v *volume, rules []accessRule) error {
	for _, rule := range rules {
		if rule.AuthMethod == noAuth || rule.AuthTag == nil {
			continue
		}
		if rows, err := queryIn[authRow](ctx, c.backend, "auth", "tag", *rule.AuthTag); err != nil {
			return err
		} else if len(rows) == 0 {
			return array.Errorf(array.ErrInvalid, "the target of zvol %s used authorized access %d, which is gone: add it again in TrueNAS", v.zvol.ID, *rule.AuthTag)
		}
	}
	return nil
}

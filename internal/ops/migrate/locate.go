package migrate

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/lunar-csi/lunar/internal/base/report"
	"github.com/lunar-csi/lunar/internal/fleet"
	"github.com/lunar-csi/lunar/internal/ops/importer"
	"github.com/lunar-csi/lunar/internal/ops/migrate/source"
	"github.com/lunar-csi/lunar/pkg/array"
)

const (
	gib = 1 << 30
	// nimbleTargets starts names that hold their array's ID.
	nimbleTargets = "iqn.2007-11.com.nimblestorage:"
)

var errOnNoArray = errors.New("is on no configured array")

func (r *run) typeOf(a *fleet.Array) string { return r.Config.Config().Entry(a.Name).Type }

// arraysFor returns the arrays that may hold a driver's volumes.
func (r *run) arraysFor(s *source.Source) ([]*fleet.Array, error) {
	if r.Array != nil {
		if loss, lost := r.Config.Fleet().Loss(r.Array.Name); lost {
			return nil, fmt.Errorf("%w: correct --array, or leave it out", loss.Err())
		}
	}
	arrays := slices.DeleteFunc(r.Config.Fleet().InService(), func(a *fleet.Array) bool {
		return !s.Fits(r.typeOf(a)) || r.Array != nil && a.Name != r.Array.Name
	})
	switch {
	case len(arrays) > 0:
		return arrays, nil
	case r.Array != nil:
		return nil, fmt.Errorf("it is for an array of type %s, and array %s is of type %s: correct --array, or leave it out",
			s.ArrayType, r.Array.Name, r.typeOf(r.Array))
	}
	return nil, fmt.Errorf("the config has no array of type %s: add it", s.ArrayType)
}

func (r *run) locate(ctx context.Context, old *source.Volume) (importer.Volume, error) {
	ctx, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	arrays, err := r.arraysFor(old.Source)
	if err != nil {
		return importer.Volume{}, err
	}
	if old.Disk != nil {
		arrays = slices.DeleteFunc(arrays, func(a *fleet.Array) bool {
			_, locates := a.Backend.(array.TargetLocator)
			return !locates
		})
	}
	for _, a := range arrays {
		if r.unreachable[a] == nil {
			_, r.unreachable[a] = importer.Backend(ctx, a)
		}
		if err := r.unreachable[a]; err != nil {
			return importer.Volume{}, err
		}
	}
	switch {
	case old.Disk != nil:
		return r.locateDisk(ctx, arrays, *old.Disk)
	case old.Handle != "":
		return locateHandle(ctx, arrays, old.Handle)
	}
	return importer.Locate(ctx, arrays, old.Names...)
}

func locateHandle(ctx context.Context, arrays []*fleet.Array, handle string) (importer.Volume, error) {
	for _, a := range arrays {
		switch volume, err := a.Backend.Get(ctx, handle); {
		case err == nil:
			return importer.Locate(ctx, []*fleet.Array{a}, volume.Name)
		case !errors.Is(err, array.ErrNotFound):
			return importer.Volume{}, fmt.Errorf("look for volume %s on array %s: %w", handle, a.Name, err)
		}
	}
	return importer.Volume{}, fmt.Errorf("array %s has no volume with the ID %s", fleet.Names(arrays), handle)
}

func (r *run) locateDisk(ctx context.Context, arrays []*fleet.Array, disk source.Disk) (importer.Volume, error) {
	var found []importer.Volume
	for _, a := range arrays {
		switch candidate, err := candidateAt(ctx, a, disk); {
		case err == nil:
			found = append(found, importer.Volume{Candidate: candidate, Array: a})
		case !errors.Is(err, array.ErrNotFound):
			return importer.Volume{}, fmt.Errorf("look for %s on array %s: %w", disk, a.Name, err)
		}
	}
	switch {
	case len(found) == 0:
		return importer.Volume{}, fmt.Errorf("%s %w", disk, errOnNoArray)
	case len(found) > 1:
		return importer.Volume{}, fmt.Errorf("both %s and %s are %s: choose the array with --array", found[0], found[1], disk)
	case r.Array != nil && len(r.Only) > 0 || strings.HasPrefix(disk.Target, nimbleTargets):
		return found[0], nil
	}
	return found[0], checkPortals(ctx, found[0].Array, disk)
}

func candidateAt(ctx context.Context, a *fleet.Array, disk source.Disk) (array.Candidate, error) {
	locator, ok := a.Backend.(array.TargetLocator)
	if !ok {
		return array.Candidate{}, array.ErrNotFound
	}
	return locator.LocateTarget(ctx, disk.Target, disk.LUN)
}

// checkPortals tells an array from another machine with the same target name, as default settings make likely.
func checkPortals(ctx context.Context, a *fleet.Array, disk source.Disk) error {
	describer, ok := a.Backend.(array.Describer)
	if !ok {
		return nil
	}
	description, err := describer.Describe(ctx)
	if err != nil {
		return fmt.Errorf("read the portals of array %s: %w", a.Name, err)
	}
	isNamed := func(own string) bool {
		return slices.ContainsFunc(disk.Portals, func(named string) bool { return strings.EqualFold(hostOf(named), hostOf(own)) })
	}
	if len(description.Portals) == 0 || slices.ContainsFunc(description.Portals, isNamed) {
		return nil
	}
	return fmt.Errorf("array %s has %s, but at %s and not at %s: if that is the same machine, name this PersistentVolume and add --array %s",
		a.Name, disk, strings.Join(description.Portals, ", "), strings.Join(disk.Portals, ", "), a.Name)
}

func hostOf(portal string) string {
	if host, _, err := net.SplitHostPort(strings.TrimSpace(portal)); err == nil {
		return host
	}
	return strings.Trim(portal, " []")
}

// checkFits refuses a volume that may have only a name in common with the PersistentVolume. Drivers round
// sizes to whole GiB, and a volume may have been grown by hand, unless even its name is a guess.
func checkFits(v importer.Volume, pv *corev1.PersistentVolume, old *source.Volume) error {
	stated := pv.Spec.Capacity.Storage()
	excess := v.SizeBytes - stated.Value()
	guessed := len(old.Names) > 1 && v.Name != old.Names[0]
	if old.Handle != "" || excess > -gib && (excess < gib || !guessed) {
		return nil
	}
	return fmt.Errorf("it says %s, and %s has %s, so that may be another volume: if it is the right one, "+
		"correct the PersistentVolume's capacity or use csi-driver import", stated, v, report.Bytes(v.SizeBytes))
}

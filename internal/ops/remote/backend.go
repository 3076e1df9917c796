package remote

import (
	"context"

	"github.com/lunar-csi/lunar/pkg/array"
)

var errNotCarried = array.Errorf(array.ErrUnsupported, "only the controller itself makes that call")

// backend stands for one of the pod's back ends.
type backend struct {
	member
	connection *connection
}

// targetLocator is a type of its own, because migrate goes by whether an array has this method.
type targetLocator struct{ backend }

var _ interface {
	array.Array
	array.Importer
	array.TargetLocator
	array.HostInspector
	array.Describer
} = targetLocator{}

func (b backend) Traits() array.Traits { return b.member.Traits }

func (b backend) Serial(ctx context.Context) (string, error) {
	return call[string](ctx, b, "Serial", nothing{})
}

func (b backend) Find(ctx context.Context, name string) (array.Volume, error) {
	return call[array.Volume](ctx, b, "Find", name)
}

func (b backend) Get(ctx context.Context, handle string) (array.Volume, error) {
	return call[array.Volume](ctx, b, "Get", handle)
}

func (b backend) List(ctx context.Context, wanted array.Page) ([]array.Volume, string, error) {
	p, err := call[page[array.Volume]](ctx, b, "List", pageArgs{Page: wanted})
	return p.Items, p.Next, err
}

func (b backend) ListSnapshots(ctx context.Context, volume string, wanted array.Page) ([]array.Snapshot, string, error) {
	p, err := call[page[array.Snapshot]](ctx, b, "ListSnapshots", pageArgs{Volume: volume, Page: wanted})
	return p.Items, p.Next, err
}

func (b backend) InspectHost(ctx context.Context, iqn string) (array.HostState, error) {
	return call[array.HostState](ctx, b, "InspectHost", iqn)
}

func (b backend) Describe(ctx context.Context) (array.Description, error) {
	return call[array.Description](ctx, b, "Describe", nothing{})
}

func (b backend) Locate(ctx context.Context, name string) (array.Candidate, error) {
	return call[array.Candidate](ctx, b, "Locate", name)
}

func (l targetLocator) LocateTarget(ctx context.Context, target string, lun int) (array.Candidate, error) {
	return call[array.Candidate](ctx, l.backend, "LocateTarget", targetArgs{Target: target, LUN: lun})
}

func (b backend) Import(ctx context.Context, req array.ImportRequest) (array.Volume, error) {
	return call[array.Volume](ctx, b, "Import", req)
}

func (b backend) Release(ctx context.Context, handle, former string) error {
	_, err := call[nothing](ctx, b, "Release", releaseArgs{Handle: handle, Former: former})
	return err
}

func (backend) Create(context.Context, array.CreateRequest) (array.Volume, error) {
	return array.Volume{}, errNotCarried
}

func (backend) Delete(context.Context, string) error { return errNotCarried }

func (backend) Grant(context.Context, string, array.GrantRequest) (array.Attachment, error) {
	return array.Attachment{}, errNotCarried
}

func (backend) Revoke(context.Context, string, array.Host) error { return errNotCarried }

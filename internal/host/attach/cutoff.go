package attach

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"

	"github.com/lunar-csi/lunar/internal/host/hostexec"
)

// The mark of a cut-off is a symbolic link, as a disk's note is. Its name is the WWID, and its text the volume's ID.
func cutOffPath(wwid string) string { return hostexec.RunDir() + "/cut-off-v1/" + url.PathEscape(wwid) }

// CutOff is Sever for a volume of a lost array. It binds all Lunar processes of the host until the next boot:
// none heals the device, or attaches the volume under this ID again.
func (t *ISCSI) CutOff(ctx context.Context, v Volume) error {
	path := cutOffPath(v.WWID)
	err := cmp.Or(os.MkdirAll(filepath.Dir(path), 0o700), os.Symlink(v.ID, path))
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return errors.Join(fmt.Errorf("mark its device as cut off: %w: check that the host's /run is writable", err), t.Sever(ctx, v))
	}
	return t.Sever(ctx, v)
}

// cutOffAs returns the ID under which a WWID was cut off, or "".
func cutOffAs(wwid string) string {
	id, _ := os.Readlink(cutOffPath(wwid))
	return id
}

// liftCutOff lets a volume in under the new name of an array that has returned. Its old device must be gone.
func liftCutOff(v Volume) error {
	switch cutOffAs(v.WWID) {
	case "":
		return nil
	case v.ID:
		return fmt.Errorf("%w: its array was declared lost, so delete the claim and restore it from a backup", ErrRevoked)
	}
	if err := os.Remove(cutOffPath(v.WWID)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("remove the mark of an earlier cut-off: %w: check that the host's /run is writable", err)
	}
	return nil
}

package multipath

import (
	"bytes"
	"context"
	_ "embed"
	"os"
	"path/filepath"

	"github.com/lunar-csi/lunar/internal/atomicfile"
)

const dropInPath = "/etc/multipath/conf.d/lunar.conf"

//go:embed lunar.conf
var dropIn []byte

// InstallDropIn gives the host Lunar's multipath settings, and has multipathd read them if they are new.
func InstallDropIn(ctx context.Context) error {
	if err := CheckDaemon(); err != nil {
		return err
	}
	path := multipathd.Root() + dropInPath
	if installed, _ := os.ReadFile(path); bytes.Equal(installed, dropIn) {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if err := atomicfile.Write(path, dropIn, 0o644); err != nil {
		return err
	}
	return tell(ctx, "reconfigure")
}

package kube

import (
	"context"
	"debug/buildinfo"
	_ "embed"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/lunar-csi/lunar/test/lab"
	"github.com/lunar-csi/lunar/test/lab/internal/host"
)

const (
	// BusyboxImage is on every node. It sleeps unless given a command, and is the pause image too.
	BusyboxImage = "localhost/busybox:lab"
	// MariaDBImage runs as user and group 999, and keeps its data under /var/lib/mysql.
	// In the container, `mariadb lab -e SQL` reaches its empty database "lab".
	MariaDBImage = "localhost/mariadb:lab"
	// SidecarRegistry is the prefix of the sidecars' image names.
	SidecarRegistry = "localhost/sig-storage"
)

var (
	//go:embed images/pack.sh
	packScript string
	//go:embed images/busybox.sh
	busyboxScript string
	//go:embed images/mariadb.sh
	mariaDBScript string
)

// recipe makes a container image of one layer.
type recipe struct {
	name   string
	script string   // fills ./root
	args   []string // of the script
	config []string // options of `buildah config`
	needs  []host.Program
}

// archive builds the image unless it is cached, and returns its path.
func (r recipe) archive(ctx context.Context) (string, error) {
	short, _, _ := strings.Cut(filepath.Base(r.name), ":")
	key := fmt.Sprint(packScript, r.name, r.script, r.args, r.config)
	dir, err := host.Cached(ctx, short, key, func(dir string) error {
		if err := host.Require(append(r.needs, host.Program{Name: "buildah", Package: "buildah"})...); err != nil {
			return err
		}
		if err := host.Script(ctx, dir, r.script, r.args...); err != nil {
			return err
		}
		return host.Script(ctx, dir, packScript, slices.Concat([]string{r.name}, r.config)...)
	})
	return filepath.Join(dir, "image.tar"), err
}

func busyboxArchive(ctx context.Context) (string, error) {
	image, err := lab.Image(ctx)
	if err != nil {
		return "", err
	}
	return recipe{
		name:   BusyboxImage,
		script: busyboxScript,
		args:   []string{filepath.Join(image, "busybox")},
		// As process 1, a bare sleep would ignore SIGTERM and reap no child, unlike Kubernetes' own pause.
		config: []string{"--cmd", `sh -c "trap exit TERM; sleep 2147483647 & wait"`, "--stop-signal", "SIGKILL"},
	}.archive(ctx)
}

func mariaDBArchive(ctx context.Context) (string, error) {
	return recipe{
		name:   MariaDBImage,
		script: mariaDBScript,
		config: []string{"--entrypoint", `["/bin/start-mariadb"]`, "--user", "999:999"},
		needs:  []host.Program{{Name: "mmdebstrap", Package: "mmdebstrap"}},
	}.archive(ctx)
}

// MariaDBRoot returns a tar file of MariaDBImage's files, for a chroot in a guest that has no cluster.
func MariaDBRoot(ctx context.Context) (string, error) {
	const script = "\ntar --create --file root.tar --directory root . && rm -rf --one-file-system root"
	dir, err := host.Cached(ctx, "mariadb-root", mariaDBScript+script, func(dir string) error {
		if err := host.Require(host.Program{Name: "mmdebstrap", Package: "mmdebstrap"}); err != nil {
			return err
		}
		return host.Script(ctx, dir, mariaDBScript+script)
	})
	return filepath.Join(dir, "root.tar"), err
}

func sidecarArchives(ctx context.Context) ([]string, error) {
	dir, err := sidecarDir(ctx)
	if err != nil {
		return nil, err
	}
	var archives []string
	for _, name := range sidecarNames {
		binary := filepath.Join(dir, name)
		info, err := buildinfo.ReadFile(binary)
		if err != nil {
			return nil, err
		}
		archive, err := recipe{
			name:   SidecarRegistry + "/" + name + ":" + info.Main.Version,
			script: `mkdir root && cp "$1" root`,
			args:   []string{binary},
			config: []string{"--entrypoint", `["/` + name + `"]`},
		}.archive(ctx)
		if err != nil {
			return nil, err
		}
		archives = append(archives, archive)
	}
	return archives, nil
}

// Prepare fetches and builds all that a cluster needs, which is otherwise done on first use. It needs no lab.
func Prepare(ctx context.Context) error {
	if _, err := tool(ctx, "kube-apiserver"); err != nil {
		return err
	}
	_, busyboxErr := busyboxArchive(ctx)
	_, mariaDBErr := mariaDBArchive(ctx)
	_, sidecarErr := sidecarArchives(ctx)
	return errors.Join(busyboxErr, mariaDBErr, sidecarErr)
}

// The stamp is named after the archive's path, so that a rebuilt archive always replaces its forerunner.
const importScript = `
stamp=/var/lib/lab/images/${1//\//%}
if [[ -f $stamp && $(<"$stamp") == "$2" ]]; then exit; fi
mkdir -p "${stamp%/*}"
rm -f "$stamp"
ctr --namespace k8s.io images import - <"$FEED"
sync -f /var/lib/containerd
echo "$2" >"$stamp"`

// Import loads an OCI or Docker archive into the given nodes, or both, unless they have it already.
func (c *Cluster) Import(ctx context.Context, archive string, nodes ...*lab.VM) error {
	archive, err := filepath.Abs(archive)
	if err != nil {
		return err
	}
	hash, err := host.HashFile(archive)
	if err != nil {
		return fmt.Errorf("import an image: %w", err)
	}
	if len(nodes) == 0 {
		nodes = c.lab.Nodes()
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, node := range nodes {
		group.Go(func() error {
			if _, err := node.Feed(ctx, archive, importScript, archive, hash); err != nil {
				return fmt.Errorf("import %s: %w", archive, err)
			}
			return nil
		})
	}
	return group.Wait()
}

// ImportSidecars is Import for the four CSI sidecars. They are built from source,
// and named SidecarRegistry/csi-attacher:VERSION and so on.
func (c *Cluster) ImportSidecars(ctx context.Context, nodes ...*lab.VM) error {
	archives, err := sidecarArchives(ctx)
	if err != nil {
		return err
	}
	for _, archive := range archives {
		if err := c.Import(ctx, archive, nodes...); err != nil {
			return err
		}
	}
	return nil
}

// ImportMariaDB is Import for MariaDBImage.
func (c *Cluster) ImportMariaDB(ctx context.Context, nodes ...*lab.VM) error {
	archive, err := mariaDBArchive(ctx)
	if err != nil {
		return err
	}
	return c.Import(ctx, archive, nodes...)
}

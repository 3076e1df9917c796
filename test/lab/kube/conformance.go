package kube

import (
	"context"
	_ "embed"
	"os"
	"path/filepath"
	"slices"

	"github.com/lunar-csi/lunar/test/lab"
	"github.com/lunar-csi/lunar/test/lab/internal/host"
)

var (
	//go:embed images/gnu.sh
	gnuScript string
	//go:embed node/systemctl.sh
	systemctlScript []byte
	//go:embed node/calm.sh
	calmScript string
)

const (
	buildUpstream = `CGO_ENABLED=0 GOOS=linux GOARCH=amd64 GOWORK=off go build -C "$1" -buildvcs=false -ldflags='-s -w' -o "$PWD/" ./... tool`

	e2eRegistry = "registry.k8s.io/e2e-test-images"
)

// StorageSuite is Kubernetes' external storage suite, built from test/conformance/upstream.
type StorageSuite struct {
	// Program takes the flags of Kubernetes' e2e.test.
	Program string
	// Kubectl is for its flag -kubectl-path.
	Kubectl string
	// Images are archives of stand-ins for the images that its cases name.
	Images []string
	// PopulatorImage is one more, which only one serial case needs.
	PopulatorImage string
}

// BuildStorageSuite builds the suite unless it is cached. It needs no lab.
func BuildStorageSuite(ctx context.Context) (StorageSuite, error) {
	dir, err := upstreamDir(ctx)
	if err != nil {
		return StorageSuite{}, err
	}
	kubectl, err := tool(ctx, "kubectl")
	if err != nil {
		return StorageSuite{}, err
	}
	image, err := lab.Image(ctx)
	if err != nil {
		return StorageSuite{}, err
	}
	suite := StorageSuite{Program: filepath.Join(dir, "upstream"), Kubectl: kubectl}
	common, populator := standIns(filepath.Join(image, "busybox"), dir)
	for _, standIn := range common {
		archive, err := standIn.archive(ctx)
		if err != nil {
			return StorageSuite{}, err
		}
		suite.Images = append(suite.Images, archive)
	}
	suite.PopulatorImage, err = populator.archive(ctx)
	return suite, err
}

func upstreamDir(ctx context.Context) (string, error) {
	root, err := host.ModuleRoot(ctx)
	if err != nil {
		return "", err
	}
	module, key := filepath.Join(root, "test", "conformance", "upstream"), buildUpstream
	for _, name := range []string{"go.mod", "main.go", "populator/main.go"} {
		source, err := os.ReadFile(filepath.Join(module, name))
		if err != nil {
			return "", err
		}
		key += string(source)
	}
	return host.Cached(ctx, "storage-suite", key, func(dir string) error {
		return host.Script(ctx, dir, buildUpstream, module)
	})
}

// standIns are the lab's busybox under the names that the suite's version asks for, with what else its cases run.
func standIns(busybox, programs string) (common []recipe, populator recipe) {
	shell := func(name, script string) recipe {
		// Some cases' pods ignore SIGTERM, and each would take half a minute to delete.
		return recipe{name: name, script: busyboxScript + script, args: []string{busybox}, config: []string{"--stop-signal", "SIGKILL"}}
	}
	program := func(name, file string, config ...string) recipe {
		r := shell(name, `cp "$2" root`)
		r.args = append(r.args, filepath.Join(programs, file))
		r.config = slices.Concat(config, []string{"--entrypoint", `["/` + file + `"]`})
		return r
	}
	return []recipe{
		shell(e2eRegistry+"/busybox:1.37.0-1", ""),
		shell(e2eRegistry+"/nginx:1.14-4", ""),
		shell(e2eRegistry+"/jessie-dnsutils:1.7", gnuScript),
		program(e2eRegistry+"/agnhost:2.56", "agnhost", "--cmd", "pause"),
	}, program("registry.k8s.io/sig-storage/hello-populator:v1.0.1", "populator")
}

// OfferSystemctl lets `systemctl` stop and start a node's kubelet, as the suite's disruptive cases do over ssh.
// Even under systemd the lab's kubelet is no unit of that name. Call undo afterwards.
func OfferSystemctl(ctx context.Context, node *lab.VM) (undo func(context.Context) error, err error) {
	const path = "/usr/local/bin/systemctl"
	undo = func(ctx context.Context) error {
		_, err := node.Run(ctx, "rm", "-f", path)
		return err
	}
	return undo, node.WriteFile(ctx, path, systemctlScript, 0o755)
}

// FavourThroughput has a machine switch tasks less often, until it reboots.
func FavourThroughput(ctx context.Context, vm *lab.VM) error {
	_, err := vm.Script(ctx, calmScript)
	return err
}

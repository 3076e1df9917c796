package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/internal/driver/backends"
	"github.com/lunar-csi/lunar/internal/driver/config"
	"github.com/lunar-csi/lunar/internal/driver/kube"
	"github.com/lunar-csi/lunar/internal/fleet"
	"github.com/lunar-csi/lunar/internal/fleet/serials"
)

const noteTimeout = 15 * time.Second

// podNamespace is the driver's namespace in the controller's pod, and empty outside Kubernetes.
func podNamespace() string { return os.Getenv("POD_NAMESPACE") }

// defaultStateDir suits a controller too, which need not run as root.
func defaultStateDir() string {
	if home, err := os.UserHomeDir(); err == nil && os.Geteuid() != 0 && podNamespace() == "" {
		return filepath.Join(home, ".local/state/lunar")
	}
	return "/var/lib/lunar"
}

// noteFlags say where an operator's command finds the serials that the controller has noted.
type noteFlags struct {
	stateDir, namespace string
	noCluster           bool
	// kube is nil for a command that reads no kubeconfig. That reaches a cluster only with a namespace.
	kube *kubeFlags
	// usesCluster marks a command that works on the cluster, whichever it is.
	usesCluster bool
}

func (f *noteFlags) add(command *cobra.Command) {
	flags := command.Flags()
	addNamespaceFlag(command, &f.namespace)
	flags.StringVar(&f.stateDir, "state-dir", defaultStateDir(), "the `directory` of the notes of the arrays' serials, for a controller outside Kubernetes")
	flags.BoolVar(&f.noCluster, "no-cluster", false, "go by the notes in --state-dir alone")
	_ = command.MarkFlagDirname("state-dir")
}

// notesNearby are those of the controller that this process runs beside.
func notesNearby() *noteFlags {
	return &noteFlags{stateDir: defaultStateDir(), namespace: podNamespace()}
}

// checkWithoutConfig refuses the flags that mean nothing where the cluster's controller is used.
func (f *noteFlags) checkWithoutConfig() error {
	if f.noCluster || f.stateDir != defaultStateDir() {
		return errors.New("--no-cluster and --state-dir need --config")
	}
	return nil
}

// client returns errNoCluster if there is none to ask.
func (f *noteFlags) client() (*corev1.CoreV1Client, error) {
	if f.noCluster || f.kube == nil && f.namespace == "" {
		return nil, errNoCluster
	}
	api, err := cmp.Or(f.kube, &kubeFlags{}).restConfig()
	if err != nil {
		return nil, err
	}
	api.Timeout = noteTimeout
	return corev1.NewForConfig(api)
}

// places contacts nothing. A cluster that nobody named is only a guess, since the default kubeconfig may be stale or
// another's, so a failure to read it stops no command.
func (f *noteFlags) places(cluster string) ([]serials.Place, error) {
	dir := serials.Dir{StateDir: f.stateDir, Cluster: cluster}
	client, err := f.client()
	named := f.kube != nil && *f.kube != kubeFlags{}
	guessed := !named && f.namespace == "" && !f.usesCluster
	switch {
	case errors.Is(err, errNoCluster) && (f.noCluster || !named):
		return []serials.Place{dir}, nil
	case err != nil && guessed:
		klog.ErrorS(err, "Going on without the cluster's notes of the arrays' serials")
		return []serials.Place{dir}, nil
	case err != nil:
		return nil, err
	}
	return []serials.Place{dir, kube.Serials{Client: client, Namespace: f.namespace, Cluster: cluster, Optional: guessed}}, nil
}

// checkSerials makes a fleet refuse the arrays that the controller would.
func (f *noteFlags) checkSerials(arrays *fleet.Fleet) error {
	places, err := f.places(arrays.Cluster())
	if err == nil {
		arrays.KeepSerialsIn(serials.ReadOnly(places...))
	}
	return err
}

// openToChange opens the config for a command that changes an array, and so must not go on without its note.
func (f *noteFlags) openToChange(configFile string) (*config.Live, error) {
	live, err := config.Open(configFile, backends.All)
	if err != nil {
		return nil, err
	}
	if err := f.checkSerials(live.Fleet()); err != nil {
		live.Close()
		return nil, err
	}
	return live, nil
}

// openToLook opens the config for a command that only looks. Run beside the controller, that refuses the arrays that
// the controller does, and a note that cannot be read does not stop it.
func openToLook(configFile string) (*config.Live, error) {
	live, err := config.Open(configFile, backends.All)
	if err != nil {
		return nil, err
	}
	if places, err := notesNearby().places(live.Fleet().Cluster()); err == nil {
		live.Fleet().KeepSerialsIn(lenientStore{serials.ReadOnly(places...)})
	}
	return live, nil
}

// lookPatience is how long a command that only looks waits for the notes.
const lookPatience = 3 * time.Second

type lenientStore struct{ serials.Reader }

func (s lenientStore) Losses(ctx context.Context) ([]fleet.Loss, error) {
	ctx, cancel := context.WithTimeout(ctx, lookPatience)
	defer cancel()
	losses, err := s.Reader.Losses(ctx)
	if err != nil {
		klog.ErrorS(err, "Going on without the notes of lost arrays")
	}
	return losses, nil
}

func (s lenientStore) Remember(ctx context.Context, name, serial string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, lookPatience)
	defer cancel()
	first, err := s.Reader.Remember(ctx, name, serial)
	if err != nil {
		klog.ErrorS(err, "Going on without the note of an array's serial", "array", name)
		return serial, nil
	}
	return first, nil
}

package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/internal/base/cli"
	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/internal/driver"
	"github.com/lunar-csi/lunar/internal/driver/backends"
	"github.com/lunar-csi/lunar/internal/driver/config"
	"github.com/lunar-csi/lunar/internal/driver/kube"
	"github.com/lunar-csi/lunar/internal/driver/server"
	"github.com/lunar-csi/lunar/internal/ops/doctor"
	"github.com/lunar-csi/lunar/pkg/node"
)

const (
	roleController = "controller"
	roleNode       = "node"
	roleAll        = "all"
)

type serveFlags struct {
	role, endpoint, config, httpAddress string
	sealKeyFile, sealKeySecret          string
	sweepInterval                       time.Duration
	leaderElection, events              bool
	topology                            []string
	node                                node.Config
	cloud                               cloudFlags
	failover                            failoverFlags
	backups                             backupWatchFlags

	// check derives these.
	socket    string
	labelKeys []string
}

func serveCommand() *cobra.Command {
	var f serveFlags
	command := &cobra.Command{
		Use:   "serve --role controller|node|all --endpoint unix://PATH",
		Short: "Serve the CSI services",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := f.check(); err != nil {
				return err
			}
			return cli.Failed(f.serve(command.Context()))
		},
	}
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.role, "role", "", "controller, node or all")
	flags.StringVar(&f.endpoint, "endpoint", "", "the CSI socket, as `unix://PATH`")
	flags.StringVar(&f.httpAddress, "http-address", "", "serve /healthz, /readyz and /metrics on `HOST:PORT`")
	flags.BoolVar(&f.events, "events", false, "tell claims of changes in their health, through Kubernetes events")
	flags.StringVar(&f.node.StateDir, "state-dir", defaultStateDir(), "the `directory` for a node's records and, outside Kubernetes, a controller's notes")
	flags.StringVar(&f.sealKeyFile, "seal-key-file", "", "the `file` with the key that seals CHAP secrets which an array chose (default: seal.key in --state-dir)")
	flags.StringVar(&f.sealKeySecret, "seal-key-secret", "", "controller: keep that key in the Secret of this `name` in $POD_NAMESPACE")
	flags.DurationVar(&f.sweepInterval, "sweep-interval", 15*time.Minute, "controller: how often to finish deferred deletes; 0 is never")
	flags.StringVar(&f.config, "config", "", "controller: the config `file`")
	flags.BoolVar(&f.leaderElection, "leader-election", false, "controller: stand by until this process holds the Lease in $POD_NAMESPACE, as $POD_NAME")
	f.failover.add(command)
	f.backups.add(command)
	flags.StringVar(&f.node.Name, "node-name", "", "node: the Kubernetes node's `name` (default: the host's name)")
	flags.StringVar(&f.node.Initiator, "initiator", "", "node: the iSCSI initiator's `IQN` (default: the host's own)")
	flags.StringArrayVar(&f.topology, "topology", nil, "node: report `KEY[=VALUE]`; without a value, the Node's label gives it; repeatable")
	f.cloud.add(command)
	flags.StringVar(&f.node.KubeletDir, "kubelet-dir", "", "node: register with the kubelet whose root is this `directory`")
	flags.Int64Var(&f.node.MaxVolumes, "max-volumes", 128, "node: the most volumes attached at once; 0 is no limit")
	flags.DurationVar(&f.node.HealInterval, "heal-interval", 10*time.Second, "node: how often to restore lost paths; 0 is never")
	flags.DurationVar(&f.node.TrimInterval, "trim-interval", 24*time.Hour, "node: how often to give free space back to the array; 0 is never")
	flags.BoolVar(&f.node.MultipathDropIn, "install-multipath-config", false, "node: install Lunar's multipath settings on the host at start")
	return command
}

func (f *serveFlags) check() (err error) {
	switch {
	case f.role != roleController && f.role != roleNode && f.role != roleAll:
		return fmt.Errorf("--role is %q: want controller, node or all", f.role)
	case f.role != roleNode && f.config == "":
		return fmt.Errorf("--role %s needs --config", f.role)
	case f.role == roleNode && (f.config != "" || f.leaderElection):
		return errors.New("--role node takes neither --config nor --leader-election: a node holds no array credentials")
	case f.leaderElection && (podNamespace() == "" || os.Getenv("POD_NAME") == ""):
		return errors.New("--leader-election needs the variables POD_NAMESPACE and POD_NAME")
	case f.sealKeySecret != "" && (f.role != roleController || f.sealKeyFile != "" || podNamespace() == ""):
		return errors.New("--seal-key-secret needs --role controller, the variable POD_NAMESPACE, and no --seal-key-file")
	case f.sweepInterval < 0:
		return errors.New("--sweep-interval cannot be negative")
	}
	f.socket, err = server.ParseEndpoint(f.endpoint)
	if err != nil {
		return fmt.Errorf("--%w", err)
	}
	if _, _, err := net.SplitHostPort(f.httpAddress); f.httpAddress != "" && err != nil {
		return fmt.Errorf("--http-address is %q: want HOST:PORT, such as :9808", f.httpAddress)
	}
	return errors.Join(f.checkNode(), f.checkTopology(), f.cloud.check(), f.failover.check(), f.backups.check())
}

func (f *serveFlags) checkNode() error {
	switch {
	case f.node.MaxVolumes < 0 || f.node.HealInterval < 0 || f.node.TrimInterval < 0:
		return errors.New("--max-volumes, --heal-interval and --trim-interval cannot be negative")
	case !filepath.IsAbs(f.node.StateDir):
		return fmt.Errorf("--state-dir is %q: want an absolute path", f.node.StateDir)
	}
	return checkHostFlags(f.hostOptions())
}

func (f *serveFlags) hostOptions() doctor.HostOptions {
	return doctor.HostOptions{KubeletDir: f.node.KubeletDir, Initiator: f.node.Initiator}
}

func (f *serveFlags) checkTopology() error {
	f.node.Topology = map[string]string{}
	for _, item := range f.topology {
		key, value, hasValue := strings.Cut(item, "=")
		if !hasValue {
			// serve replaces this value by the Node's label.
			f.labelKeys, value = append(f.labelKeys, key), "pending"
		}
		if err := config.CheckTopology(key, value); err != nil {
			return fmt.Errorf("--%w", err)
		}
		if _, repeated := f.node.Topology[key]; repeated || key == ids.TopologyKey {
			return fmt.Errorf("--topology key %s is already set", key)
		}
		f.node.Topology[key] = value
	}
	return nil
}

func (f *serveFlags) serve(ctx context.Context) (err error) {
	options := driver.Options{Socket: f.socket, HTTPAddress: f.httpAddress, SweepInterval: f.sweepInterval}
	if f.role != roleNode {
		options.Config, err = config.Open(f.config, backends.All)
		if err != nil {
			return err
		}
		defer options.Config.Close()
		if err := f.keepSerials(options.Config.Fleet()); err != nil {
			return err
		}
		options.SealKey, err = f.sealKeeper(ctx)
		if err != nil {
			return err
		}
	}
	if f.role != roleController {
		options.Node, err = f.nodeConfig(ctx)
		if err != nil {
			return err
		}
	}
	// With the role all, the mock array needs nothing of what the checks look for.
	if f.role == roleNode {
		options.CheckHost = func(ctx context.Context) []doctor.Check { return doctor.Host(ctx, f.hostOptions()) }
	}
	if f.events {
		options.Events, err = kube.CoreClient()
		if err != nil {
			klog.ErrorS(err, "Going on without events")
		}
	}
	if err := errors.Join(f.failover.apply(&options), f.backups.apply(&options)); err != nil {
		return err
	}
	if f.leaderElection {
		options.Lease, err = newLease()
		if err != nil {
			return fmt.Errorf("--leader-election: %w", err)
		}
	}
	d, err := driver.New(options)
	if err != nil {
		return err
	}
	return d.Run(ctx)
}

func (f *serveFlags) nodeConfig(ctx context.Context) (_ *node.Config, err error) {
	f.node.AllowLoop, f.node.SealKeyFile = f.role == roleAll, string(f.sealKeyPath())
	f.node.AwaitHost = f.role == roleNode
	instance, err := f.cloud.instance(ctx)
	if err != nil {
		return nil, err
	}
	f.node.InstanceID = instance.ID
	maps.Copy(f.node.Topology, instance.Topology)
	f.node.Name, err = nodeName(f.node.Name)
	if err != nil || len(f.labelKeys) == 0 {
		return &f.node, err
	}
	client, err := kube.CoreClient()
	if err != nil {
		return nil, fmt.Errorf("--topology %s has no value, so it needs the Node's label: %w", f.labelKeys[0], err)
	}
	labels, err := kube.NodeLabels(ctx, client, f.node.Name, f.labelKeys)
	maps.Copy(f.node.Topology, labels)
	return &f.node, err
}

// nodeName defaults as the kubelet's does.
func nodeName(given string) (string, error) {
	if given != "" {
		return given, nil
	}
	name, err := os.Hostname()
	return strings.ToLower(name), err
}

func newLease() (driver.Lease, error) {
	api, err := kube.Connect()
	if err != nil {
		return nil, err
	}
	return kube.NewLease(api, podNamespace(), os.Getenv("POD_NAME"))
}

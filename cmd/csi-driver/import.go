package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/lunar-csi/lunar/internal/base/cli"
	"github.com/lunar-csi/lunar/internal/base/report"
	"github.com/lunar-csi/lunar/internal/csi/csiargs"
	"github.com/lunar-csi/lunar/internal/driver/config"
	"github.com/lunar-csi/lunar/internal/fleet"
	"github.com/lunar-csi/lunar/internal/ops/importer"
	"github.com/lunar-csi/lunar/internal/ops/remote"
)

// takeoverFlags are those that import and migrate share.
type takeoverFlags struct {
	config, array             string
	revokeIdle, formatIfBlank bool
	chapSecret                objectName
	notes                     noteFlags
}

func (f *takeoverFlags) add(command *cobra.Command) {
	flags := command.Flags()
	flags.StringVar(&f.config, "config", "", configUsage)
	flags.StringVar(&f.array, "array", "", "the `name` of the array that holds the volumes")
	flags.BoolVar(&f.revokeIdle, "revoke-idle", false, "end the access of hosts that are not connected")
	flags.BoolVar(&f.formatIfBlank, "format-if-blank", false, "let a node format a volume that reads as blank")
	flags.Var(&f.chapSecret, "chap-secret", "the Secret that holds the CHAP credentials")
	f.notes.add(command)
	_ = command.RegisterFlagCompletionFunc("array", func(*cobra.Command, []string, string) (names []string, _ cobra.ShellCompDirective) {
		if read, err := config.Read(f.config); err == nil {
			for _, a := range read.Arrays {
				names = append(names, a.Name)
			}
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	})
}

// open returns the arrays, and the one that was named, if any.
func (f *takeoverFlags) open(ctx context.Context) (config.Arrays, *fleet.Array, error) {
	arrays, err := f.openAll(ctx)
	if err != nil {
		return nil, nil, err
	}
	a, found := arrays.Fleet().Lookup(f.array)
	if f.array != "" && !found {
		arrays.Close()
		return nil, nil, fmt.Errorf("--array is %q, and the config has only %s", f.array, fleet.Names(arrays.Fleet().Arrays()))
	}
	return arrays, a, nil
}

func (f *takeoverFlags) openAll(ctx context.Context) (config.Arrays, error) {
	if f.config != "" {
		live, err := f.notes.openToChange(f.config)
		return live, cli.Failed(err)
	}
	if err := f.notes.checkWithoutConfig(); err != nil {
		return nil, err
	}
	return f.notes.kube.remoteArrays(ctx, f.notes.namespace, remote.ToTakeOver)
}

// objectName is the value of a flag that names a claim or a Secret.
type objectName types.NamespacedName

func (n *objectName) String() string { return strings.TrimPrefix(n.Namespace+"/"+n.Name, "/") }
func (*objectName) Type() string     { return "NAMESPACE/NAME" }

func (n *objectName) Set(value string) error {
	n.Namespace, n.Name, _ = strings.Cut(strings.TrimSpace(value), "/")
	if len(validation.IsDNS1123Label(n.Namespace))+len(validation.IsDNS1123Subdomain(n.Name)) > 0 {
		return errors.New("want NAMESPACE/NAME, in lower case")
	}
	return nil
}

func (n *objectName) secret() *corev1.SecretReference {
	if n.Name == "" {
		return nil
	}
	return &corev1.SecretReference{Namespace: n.Namespace, Name: n.Name}
}

type importFlags struct {
	takeoverFlags
	all               bool
	claim, luksSecret objectName
	policy            string
	options           importer.Options
}

func importCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "import [--array NAME] (NAME-ON-ARRAY... | --all)",
		Short: "Take over volumes that exist on an array, and print their PersistentVolumes",
		Long: "Marks each volume as this cluster's, without copying or formatting it, and prints YAML for kubectl apply.\n" +
			"It changes nothing in Kubernetes, and can be repeated. A host that is connected is never cut off.",
		Example: "  csi-driver import --claim shop/db sql-data | kubectl apply -f -\n" +
			"  csi-driver import --all --revoke-idle --context prod > lost-cluster.yaml\n" +
			"  csi-driver import --config config.yaml sql-data   # with no cluster",
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	f := &importFlags{}
	f.notes.kube = addKubeFlags(command)
	f.add(command)
	flags := command.Flags()
	flags.BoolVar(&f.all, "all", false, "rebuild the objects of every volume that the config's cluster owns")
	flags.BoolVar(&f.options.DryRun, "dry-run", false, "check and print, but change nothing on the array")
	flags.StringVar(&f.options.FromCluster, "from-cluster", "", "allow volumes of the cluster with this `name`")
	flags.Var(&f.claim, "claim", "also print this claim, and reserve the volume for it")
	flags.StringVar(&f.options.StorageClass, "storage-class", "", "the class's `name`, which a claim needs in order to grow")
	flags.StringVar(&f.policy, "reclaim-policy", "Retain", "Retain or Delete")
	flags.StringVar(&f.options.FSType, "fs-type", "", "ext4 or xfs (default: whichever the volume holds)")
	flags.BoolVar(&f.options.Block, "block", false, "use the volume as a raw block device")
	flags.StringSliceVar(&f.options.AccessModes, "access-mode", nil, "the access `modes` (default: as the volume's labels say, else ReadWriteOnce)")
	flags.Var(&f.luksSecret, "luks-secret", "the Secret that holds an encrypted volume's passphrase and, with CHAP, the CHAP keys too")
	for name, values := range map[string][]string{
		"reclaim-policy": {"Retain", "Delete"}, "fs-type": {csiargs.Ext4, csiargs.XFS},
		"access-mode": {"ReadWriteOnce", "ReadWriteOncePod", "ReadOnlyMany", "ReadWriteMany"},
	} {
		_ = command.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp))
	}
	command.MarkFlagsMutuallyExclusive("block", "fs-type")
	for _, name := range []string{"claim", "block", "fs-type", "access-mode", "from-cluster"} {
		command.MarkFlagsMutuallyExclusive("all", name)
	}
	command.RunE = f.run
	return command
}

func (f *importFlags) check(names []string) (err error) {
	o := &f.options
	o.RevokeIdle, o.FormatIfBlank, o.CHAPSecret, o.LUKSSecret = f.revokeIdle, f.formatIfBlank, f.chapSecret.secret(), f.luksSecret.secret()
	if f.claim.Name != "" {
		o.Claim = importer.ClaimRef(f.claim.Namespace, f.claim.Name)
	}
	for i, mode := range o.AccessModes {
		o.AccessModes[i], err = importer.ShortMode(mode)
		if err != nil {
			return err
		}
	}
	if strings.EqualFold(f.policy, "Delete") {
		o.ReclaimPolicy = corev1.PersistentVolumeReclaimDelete
	}
	o.FSType = strings.ToLower(o.FSType)
	switch {
	case f.all == (len(names) > 0):
		return errors.New("name volumes as the array does, or give --all")
	case o.Claim != nil && len(names) > 1:
		return errors.New("--claim is for one volume")
	case o.ReclaimPolicy == "" && !strings.EqualFold(f.policy, "Retain"):
		return fmt.Errorf("--reclaim-policy is %q: want Retain or Delete", f.policy)
	case o.FSType != "" && o.FSType != csiargs.Ext4 && o.FSType != csiargs.XFS:
		return fmt.Errorf("--fs-type is %q: want ext4, which also mounts ext2 and ext3, or xfs", o.FSType)
	case o.StorageClass != "" && len(validation.IsDNS1123Subdomain(o.StorageClass)) > 0:
		return fmt.Errorf("--storage-class is %q: want a class's name, in lower case", o.StorageClass)
	}
	return nil
}

func (f *importFlags) run(command *cobra.Command, names []string) error {
	if err := f.check(names); err != nil {
		return err
	}
	live, chosen, err := f.open(command.Context())
	if err != nil {
		return err
	}
	defer live.Close()
	arrays := live.Fleet().Arrays()
	if chosen != nil {
		arrays = []*fleet.Array{chosen}
	}
	if len(arrays) > 1 && !f.all {
		return fmt.Errorf("choose one of the arrays %s with --array", fleet.Names(arrays))
	}
	f.options.Cluster = live.Fleet().Cluster()
	return cli.Failed(f.importAll(command, arrays, names))
}

// importAll prints each volume's objects at once, so that one failure loses no other's.
func (f *importFlags) importAll(command *cobra.Command, arrays []*fleet.Array, names []string) error {
	ctx, messages := command.Context(), report.NewPrinter(command.ErrOrStderr())
	total, refused := 0, 0
	show := func(result importer.Result) {
		total++
		if result.Err == nil {
			result.Err = importer.WriteYAML(command.OutOrStdout(), result.Objects...)
		}
		for _, note := range result.Notes {
			messages.Line(report.Warning, "%s", note)
		}
		if result.Err != nil {
			refused++
			messages.Line(report.Bad, "%v", result.Err)
		}
	}
	if f.all {
		importer.All(ctx, arrays, f.options, show)
	}
	for _, name := range names {
		show(importer.Named(ctx, arrays[0], name, f.options))
	}
	if f.options.DryRun {
		messages.Line(report.Plain, "This was a dry run: nothing was changed, so do not apply its output.")
	}
	switch {
	case total == 0:
		return fmt.Errorf("array %s holds no volume of cluster %q: the config must have the lost cluster's name", fleet.Names(arrays), f.options.Cluster)
	case refused > 0:
		return fmt.Errorf("%d of %d were not imported", refused, total)
	}
	return nil
}

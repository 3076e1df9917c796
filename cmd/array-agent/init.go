package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lunar-csi/lunar/internal/agent/daemon"
	"github.com/lunar-csi/lunar/internal/base/cli"
	"github.com/lunar-csi/lunar/internal/base/report"
)

type initOptions struct {
	daemon.Setup
	size               string
	start, printValues bool
}

func initCommand() *cobra.Command {
	var o initOptions
	command := &cobra.Command{
		Use:   "init",
		Short: "Make the pool, config, certificate and token, and write the values for the Helm chart",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := o.complete(command); err != nil {
				return err
			}
			return cli.Failed(o.run(command))
		},
	}
	flags := command.Flags()
	flags.StringVar(&o.ConfigDir, "config-dir", daemon.DefaultConfigDir, "`directory` for the config, certificate and token")
	flags.StringVar(&o.StateDir, "state-dir", daemon.DefaultStateDir, "`directory` for the records of volumes and grants")
	flags.StringVar(&o.Device, "device", "", "format this blank `disk` as the pool")
	flags.StringVar(&o.Image, "image", "", "keep the pool in this preallocated `file` (default: pool.img, in the state directory)")
	flags.StringVar(&o.size, "size", "", "the image's `size`, such as 200Gi (default: half of the free space, at most 100Gi)")
	flags.StringVar(&o.ThinPool, "thin-pool", "", "keep volumes in this LVM thin pool, as `VG/LV`")
	flags.StringVar(&o.Directory, "directory", "", "keep volumes as files in this `directory`")
	flags.StringSliceVar(&o.Portals, "portal", nil, "`host[:port]` that nodes log in to, once for each path (default: this host's addresses)")
	flags.StringVar(&o.Listen, "listen", daemon.DefaultListen, "`[host]:port` of the REST API")
	flags.StringSliceVar(&o.CertNames, "cert-name", nil, "one more `host` for the certificate; the first goes into the endpoint")
	arrayFlags(command, &o.Name, &o.Overcommit, &o.printValues)
	flags.BoolVar(&o.NewArray, "new-array", false, "make a new array even though the pool holds another, or this host has had one")
	flags.BoolVar(&o.start, "start", false, "then enable and start the systemd unit, and wait until it serves")
	command.MarkFlagsMutuallyExclusive("device", "image", "thin-pool", "directory")
	command.MarkFlagsMutuallyExclusive("device", "size", "thin-pool", "directory")
	return command
}

// arrayFlags are those that a single agent and a pair share.
func arrayFlags(command *cobra.Command, name *string, overcommit *float64, printValues *bool) {
	flags := command.Flags()
	flags.StringVar(name, "name", "san1", "the array's `name` for the driver")
	flags.Float64Var(overcommit, "overcommit", daemon.DefaultOvercommit, "the most that volumes' sizes may add up to, as a `ratio` of the pool's size")
	flags.BoolVar(printValues, "print-values", false, "print the chart's values, token included, in place of the block for the driver's config")
}

func (o *initOptions) complete(command *cobra.Command) (err error) {
	// A script's unset variable must not put the pool on the root disk.
	if command.Flags().Changed("device") && o.Device == "" {
		return fmt.Errorf("--device is empty: name a disk, or leave the flag out for a pool in %s", o.StateDir)
	}
	o.SizeBytes, err = daemon.ParseSize(o.size)
	if err != nil {
		return err
	}
	if err := o.Complete(command.Context()); err != nil {
		return err
	}
	if o.start && o.ConfigDir != daemon.DefaultConfigDir {
		return fmt.Errorf("--start runs the systemd unit, which reads %s: leave out --config-dir or --start", daemon.DefaultConfigDir)
	}
	return nil
}

func (o *initOptions) run(command *cobra.Command) error {
	if member, err := memberAt(o.ConfigDir); member != nil {
		return cmp.Or(err, errors.New("this host is one of a pair, and nothing was changed: to repeat its set-up, run array-agent pair init"))
	}
	handover, err := o.Init(command.Context())
	if err != nil {
		return err
	}
	next := "Start it with: systemctl enable --now array-agent"
	if o.start {
		if err := o.StartUnit(command.Context()); err != nil {
			return err
		}
		next = "The agent is started."
	}
	command.PrintErrf("This host is set up, with the portals %s.\nIts pool is %s.\n%s\n", strings.Join(o.Portals, ", "), o.DescribePool(), next)
	return printHandover(command, handover, o.printValues)
}

func printHandover(command *cobra.Command, handover daemon.Handover, printValues bool) error {
	command.PrintErrf("The values for helm install are in %s.\n", handover.ValuesFile)
	text := handover.Values
	if !printValues {
		command.PrintErr("Without Helm, add this to the driver's config:\n\n")
		text = handover.Block
	}
	_, err := fmt.Fprint(command.OutOrStdout(), text)
	return err
}

func growCommand() *cobra.Command {
	const short = "Grow the pool while it is in use: an image to --size, or a disk's pool to the whole disk"
	var sizeText string
	command := hostCommand("grow", short, func(command *cobra.Command, configDir string) error {
		size, err := daemon.ParseSize(sizeText)
		if err != nil {
			return err
		}
		member, err := memberAt(configDir)
		switch {
		case err != nil:
			return err
		case member == nil:
			size, err = daemon.Grow(command.Context(), configDir, size)
		case size != 0:
			return errors.New("a pair's pool takes all of its disks: enlarge both, and leave --size out")
		default:
			size, err = member.Grow(command.Context())
		}
		if err != nil {
			return cli.Failed(err)
		}
		result := "The pool has " + report.Bytes(size) + "."
		if member != nil && size == 0 {
			result = "This standby has looked at its disk again. Now run this on " + member.Peer.Name + "."
		}
		_, err = fmt.Fprintln(command.OutOrStdout(), result)
		return cli.Failed(err)
	})
	command.Flags().StringVar(&sizeText, "size", "", "the image's new `size`, such as 400Gi")
	return command
}

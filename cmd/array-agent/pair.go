package main

import (
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lunar-csi/lunar/internal/agent/daemon"
	"github.com/lunar-csi/lunar/internal/agent/pair"
	"github.com/lunar-csi/lunar/internal/agent/pair/setup"
	"github.com/lunar-csi/lunar/internal/base/cli"
	"github.com/lunar-csi/lunar/internal/base/report"
)

func pairCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "pair",
		Short: "Make two hosts and a witness into an array that survives the loss of one",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return errors.New("name a command: witness, init or join, or later handover or replace")
		},
	}
	command.AddCommand(witnessCommand(), pairInitCommand(), joinCommand(), handoverCommand(), replaceCommand(), resourceCommand(), fencePeerCommand())
	return command
}

// progress keeps the standard output for the driver's values.
func progress(command *cobra.Command) *report.Printer {
	return report.NewPrinter(command.ErrOrStderr())
}

// memberCommand returns a command for a host that is one of a pair.
func memberCommand(name, short string, run func(*cobra.Command, pair.Member) error) *cobra.Command {
	return &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, RunE: func(command *cobra.Command, _ []string) error {
		member, err := pair.Load()
		if err != nil {
			return cli.Failed(err)
		}
		return run(command, member)
	}}
}

// memberAt returns the pair whose agent has this config directory, or nil.
func memberAt(configDir string) (*pair.Member, error) {
	if filepath.Clean(configDir) != daemon.DefaultConfigDir {
		return nil, nil
	}
	member, err := pair.Load()
	if errors.Is(err, pair.ErrNoPair) {
		return nil, nil
	}
	return &member, cli.Failed(err)
}

func parseAddress(what, text string) (netip.Addr, error) {
	addr, err := netip.ParseAddr(strings.TrimSpace(text))
	if err != nil || !addr.Is4() || !addr.IsGlobalUnicast() {
		return addr, fmt.Errorf("%s is %.64q: want an IPv4 address that other machines can reach, without a port or a prefix", what, text)
	}
	return addr, nil
}

func hostFlags(command *cobra.Command, disk, watchdog *string) {
	command.Flags().StringVar(disk, "device", "", "this host's blank `disk`")
	command.Flags().StringVar(watchdog, "watchdog", "/dev/watchdog", "the `device` that resets this host if it hangs or is cut off")
	_ = command.MarkFlagRequired("device")
}

func witnessCommand() *cobra.Command {
	return &cobra.Command{
		Use: "witness", Short: "Make this third machine the witness, which decides between two hosts that have lost touch", Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := setup.Witness(command.Context(), progress(command)); err != nil {
				return cli.Failed(err)
			}
			command.PrintErrln("This machine is a witness. Next, run array-agent pair init on the first host.")
			return nil
		},
	}
}

type pairInitOptions struct {
	setup.Request
	replication, witness, api string
	portals                   []string
	printValues               bool
}

func pairInitCommand() *cobra.Command {
	var o pairInitOptions
	command := &cobra.Command{
		Use: "init", Short: "Set the first host up, wait for the second to join, and make the array", Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := o.complete(); err != nil {
				return err
			}
			return cli.Failed(o.run(command))
		},
	}
	hostFlags(command, &o.Disk, &o.Watchdog)
	flags := command.Flags()
	flags.StringVar(&o.replication, "replication", "", "this host's own `address` on the link between the two")
	flags.StringVar(&o.witness, "witness", "", "the witness's `address`")
	flags.StringVar(&o.api, "api", "", "a free `address` for the REST API, which moves with the array")
	flags.StringSliceVar(&o.portals, "portal", nil, "a free `address` that nodes log in to, which moves with the array; once for each path")
	arrayFlags(command, &o.Name, &o.Overcommit, &o.printValues)
	for _, name := range []string{"replication", "witness", "api", "portal"} {
		_ = command.MarkFlagRequired(name)
	}
	return command
}

func (o *pairInitOptions) complete() error {
	problems := make([]error, 3)
	o.Replication, problems[0] = parseAddress("--replication", o.replication)
	o.Witness, problems[1] = parseAddress("--witness", o.witness)
	o.API, problems[2] = parseAddress("--api", o.api)
	for _, text := range o.portals {
		portal, err := parseAddress("--portal", text)
		problems = append(problems, err)
		if !slices.Contains(o.Portals, portal) {
			o.Portals = append(o.Portals, portal)
		}
	}
	if err := errors.Join(problems...); err != nil {
		return err
	}
	return o.Check()
}

func (o *pairInitOptions) run(command *cobra.Command) error {
	handover, err := setup.Init(command.Context(), progress(command), o.Request)
	if err != nil {
		return err
	}
	if handover.ValuesFile == "" {
		return errors.New("the pair is set up, but the other host is active, and has the values: see /etc/array-agent/values.yaml there")
	}
	command.PrintErrf("The pair is set up, and this host is active.\n")
	return printHandover(command, handover, o.printValues)
}

func joinCommand() *cobra.Command {
	var joiner setup.Joiner
	command := &cobra.Command{
		Use: "join ADDRESS CODE", Short: "Set the second host up, or a replacement, as init or replace has printed it", Args: cobra.ExactArgs(2),
		RunE: func(command *cobra.Command, args []string) (err error) {
			joiner.Code = args[1]
			joiner.Inviter, err = parseAddress("the other host's address", args[0])
			if err != nil {
				return err
			}
			if err := joiner.Join(command.Context(), progress(command)); err != nil {
				return cli.Failed(err)
			}
			command.PrintErrln("This host has joined. array-agent status shows how far its copy has got.")
			return nil
		},
	}
	hostFlags(command, &joiner.Disk, &joiner.Watchdog)
	return command
}

func handoverCommand() *cobra.Command {
	return memberCommand("handover", "Have the other host serve, so that this one can be maintained", func(command *cobra.Command, member pair.Member) error {
		if err := member.HandOver(command.Context()); err != nil {
			return cli.Failed(err)
		}
		command.PrintErrf("%s is active, and this host is its standby.\n", member.Peer.Name)
		if !member.MayGoDown(command.Context()) {
			return cli.Failed(fmt.Errorf("keep this host up: %s lacks the witness's vote, and would reset itself without this one", member.Peer.Name))
		}
		return nil
	})
}

func replaceCommand() *cobra.Command {
	return memberCommand("replace", "On the active host, wait for one to join in place of a dead host or disk", func(command *cobra.Command, member pair.Member) error {
		if err := setup.Replace(command.Context(), progress(command), member); err != nil {
			return cli.Failed(err)
		}
		command.PrintErrf("%s is joining, and then gets a whole copy. array-agent status shows how far that has got.\n", member.Peer.Name)
		return nil
	})
}

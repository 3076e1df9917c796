// Command csi-driver is Lunar's CSI driver, with its operator commands.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/internal/base/cli"
)

func main() { cli.Main(calledAs(os.Args)) }

// calledAs lets links make the program a plugin of kubectl, and that plugin's completion.
func calledAs(argv []string) (root *cobra.Command, args []string) {
	root, args = rootCommand(), argv[1:]
	switch filepath.Base(argv[0]) {
	case "kubectl-lunar":
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl lunar"}
	case "kubectl_complete-lunar":
		args = append([]string{cobra.ShellCompRequestCmd}, args...)
	}
	return root, args
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "csi-driver",
		Short: "Lunar, a Kubernetes CSI driver for iSCSI arrays",
		Example: `  csi-driver explain shop/data         # why is this claim not mounted?
  csi-driver doctor                    # is this host fit to be a node?
  source <(csi-driver completion bash)`,
		PersistentPreRunE: checkSharedFlags,
		RunE: func(*cobra.Command, []string) error {
			return errors.New("name a command, such as explain, doctor or serve")
		},
	}
	logFlags := flag.NewFlagSet("klog", flag.ContinueOnError)
	klog.InitFlags(logFlags)
	verbosity := logFlags.Lookup("v")
	verbosity.Usage = "log `level`: 0 shows changes and failures, 4 every call"
	root.PersistentFlags().AddGoFlag(verbosity)
	root.AddCommand(serveCommand(), checkConfigCommand(), selftestCommand(), explainCommand(), inspectCommand(),
		doctorCommand(), volumesCommand(), importCommand(), migrateCommand(), revertCommand(), moveCommand(), repairCommand(), jobCommand(),
		forgetSerialCommand(), declareLostCommand())
	root.AddCommand(backupCommand(), restoreCommand())
	return root
}

// checkSharedFlags holds the rules for the flags that several commands have.
func checkSharedFlags(command *cobra.Command, _ []string) error {
	// A usage line has an optional flag in brackets.
	if strings.Contains(command.Use, " --config FILE") && command.Flag("config").Value.String() == "" {
		return errors.New("--config is required")
	}
	if timeout, err := command.Flags().GetDuration("timeout"); err == nil && timeout <= 0 {
		return fmt.Errorf("--timeout is %s: want a time such as 30s", timeout)
	}
	return nil
}

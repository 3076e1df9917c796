package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"unicode"
	"unicode/utf16"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"
)

// format is the value of a report's -o flag.
type format string

const (
	formatText format = "text"
	formatJSON format = "json"
)

func outputFlag(command *cobra.Command) *format {
	output := formatText
	command.Flags().VarP(&output, "output", "o", "text or json")
	_ = command.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{string(formatText), string(formatJSON)}, cobra.ShellCompDirectiveNoFileComp))
	return &output
}

func (f *format) String() string { return string(*f) }
func (*format) Type() string     { return "format" }

func (f *format) Set(value string) error {
	*f = format(strings.ToLower(value))
	if *f != formatText && *f != formatJSON {
		return errors.New("want text or json")
	}
	return nil
}

func printJSON(out io.Writer, report any) error {
	var encoded, escaped strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(report); err != nil {
		return err
	}
	// The encoder leaves some characters that a terminal acts on, such as the C1 controls.
	for _, r := range encoded.String() {
		if r <= '~' || unicode.IsGraphic(r) {
			escaped.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&escaped, `\u%04x`, unit)
		}
	}
	_, err := io.WriteString(out, escaped.String())
	return err
}

// printReport writes a report in the chosen format.
func printReport(out io.Writer, output format, report interface{ Print(io.Writer) }) error {
	if output == formatJSON {
		return printJSON(out, report)
	}
	report.Print(out)
	return nil
}

// discardLog sets the zero logger, once, since klog does not guard it against readers.
var discardLog = sync.OnceFunc(func() { klog.SetLogger(klog.Logger{}) })

// silenceLog discards the log unless -v was given.
func silenceLog(command *cobra.Command) {
	if !command.Flags().Changed("v") {
		discardLog()
	}
}

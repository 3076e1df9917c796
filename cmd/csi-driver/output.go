package main

import (
	"encoding/json"
	"errors"
	"io"
	"strings"

	"github.com/spf13/cobra"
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
	if *f = format(strings.ToLower(value)); *f != formatText && *f != formatJSON {
		return errors.New("want text or json")
	}
	return nil
}

func printJSON(out io.Writer, report any) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(report)
}

// Package report prints what the operator commands find: aligned, safe for a terminal, and coloured only on one.
package report

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"
)

// Tone is the colour of a piece of text.
type Tone string

// The tones, as ANSI codes.
const (
	Plain   Tone = ""
	Good    Tone = "32"
	Warning Tone = "33"
	Bad     Tone = "31"
	Faint   Tone = "2"
	Strong  Tone = "1"
)

// Cell is one field of a table.
type Cell struct {
	Text string
	Tone Tone
}

// Row returns cells of one tone.
func Row(tone Tone, texts ...string) []Cell {
	cells := make([]Cell, len(texts))
	for i, text := range texts {
		cells[i] = Cell{text, tone}
	}
	return cells
}

// Printer writes text that may come from an array or a cluster, and so escapes all of it.
type Printer struct {
	out    io.Writer
	colour bool
}

// NewPrinter uses colour if out is a terminal, unless NO_COLOR is set or TERM is dumb.
func NewPrinter(out io.Writer) *Printer {
	file, isFile := out.(*os.File)
	wanted := os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
	return &Printer{out: out, colour: wanted && isFile && term.IsTerminal(int(file.Fd()))}
}

// Line prints one line.
func (p *Printer) Line(tone Tone, format string, args ...any) {
	fmt.Fprintln(p.out, p.paint(tone, Escape(fmt.Sprintf(format, args...))))
}

// Table prints rows in aligned columns. A row's last cell widens no column.
func (p *Printer) Table(rows [][]Cell) {
	var widths []int
	for _, row := range rows {
		for i, cell := range row[:max(len(row)-1, 0)] {
			if i == len(widths) {
				widths = append(widths, 0)
			}
			widths[i] = max(widths[i], utf8.RuneCountInString(Escape(cell.Text)))
		}
	}
	for _, row := range rows {
		var line strings.Builder
		for i, cell := range row {
			text := Escape(cell.Text)
			line.WriteString(p.paint(cell.Tone, text))
			if i < len(row)-1 {
				line.WriteString(strings.Repeat(" ", widths[i]-utf8.RuneCountInString(text)+2))
			}
		}
		fmt.Fprintln(p.out, strings.TrimRight(line.String(), " "))
	}
}

func (p *Printer) paint(tone Tone, text string) string {
	if !p.colour || tone == Plain || text == "" {
		return text
	}
	return "\x1b[" + string(tone) + "m" + text + "\x1b[0m"
}

// Escape makes one line of a text, and spells out whatever else a terminal would act on rather than show.
func Escape(text string) string {
	var escaped strings.Builder
	for _, r := range strings.ToValidUTF8(joinLines(text), string(utf8.RuneError)) {
		if unicode.IsGraphic(r) {
			escaped.WriteRune(r)
		} else {
			escaped.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return escaped.String()
}

// joinLines suits a tool's output, or several errors.
func joinLines(text string) string {
	if !strings.Contains(text, "\n") {
		return text
	}
	var joined strings.Builder
	separator := ""
	for line := range strings.Lines(text) {
		words := strings.Join(strings.Fields(line), " ")
		if words == "" {
			continue
		}
		joined.WriteString(separator + words)
		separator = "; "
		if strings.ContainsAny(words[len(words)-1:], ".:;,") {
			separator = " "
		}
	}
	return joined.String()
}

// Bytes returns a size in the units of Kubernetes, such as 1.5Gi.
func Bytes(size int64) string {
	value, unit := float64(size), ""
	for _, larger := range []string{"Ki", "Mi", "Gi", "Ti", "Pi"} {
		if value < 1024 {
			break
		}
		value, unit = value/1024, larger
	}
	return strings.TrimSuffix(strconv.FormatFloat(value, 'f', 1, 64), ".0") + unit
}

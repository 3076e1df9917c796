package report

import (
	"math/rand/v2"
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/assert"
)

func TestColumnsAlignWhateverTheCellsHold(t *testing.T) {
	var out strings.Builder
	NewPrinter(&out).Table([][]Cell{
		Row(Strong, "NAME", "SIZE", "NOTE"),
		{{"é\x1b[2J", Bad}, {"1Gi", Plain}, {"two\nlines", Plain}},
		Row(Plain, "b", "", ""),
		Row(Plain, "", "a last cell widens nothing"),
	})
	assert.Equal(t, `NAME      SIZE  NOTE
é\x1b[2J  1Gi   two; lines
b
          a last cell widens nothing
`, out.String())
}

func TestColourLeavesTheAlignmentAlone(t *testing.T) {
	var out strings.Builder
	(&Printer{out: &out, colour: true}).Table([][]Cell{{{"ok", Good}, {"a", Plain}}, Row(Plain, "long", "b")})
	assert.Equal(t, "\x1b[32mok\x1b[0m    a\nlong  b\n", out.String())
}

func TestEscapeLeavesOnlyWhatShows(t *testing.T) {
	assert.Equal(t, `it's "é" \u202e\u009b\r`, Escape("it's \"é\" \u202e\u009b\r"))
	random := rand.NewChaCha8([32]byte{1})
	for range 1000 {
		data := make([]byte, 20)
		_, _ = random.Read(data)
		assert.Equal(t, -1, strings.IndexFunc(Escape(string(data)), func(r rune) bool { return !unicode.IsGraphic(r) }), "%q", data)
	}
}

func TestBytes(t *testing.T) {
	for size, want := range map[int64]string{0: "0", 1023: "1023", 1536: "1.5Ki", 50 << 30: "50Gi", 1 << 62: "4096Pi"} {
		assert.Equal(t, want, Bytes(size))
	}
}

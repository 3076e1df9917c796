package main

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestJSONIsSafeForATerminal(t *testing.T) {
	const text = "é<\x1b\x7f\u009b\u202e\U000e0001"
	var out strings.Builder
	require.NoError(t, printJSON(&out, text))
	assert.Equal(t, `"é<\u001b\u007f\u009b\u202e\udb40\udc01"`+"\n", out.String())
	var decoded string
	require.NoError(t, json.Unmarshal([]byte(out.String()), &decoded))
	assert.Equal(t, text, decoded)
}

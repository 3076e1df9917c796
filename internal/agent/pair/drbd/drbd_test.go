package drbd

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const header = "version: 8.4.11 (api:1/proto:86-101)\nsrcversion: 8A6ECBB384627AB4D9C4760 \n"

func proc(state, behindKiB string) string {
	return header + " 0: " + state + "\n    ns:5011 nr:0 dw:70547 dr:1223 al:13 bm:0 lo:0 pe:0 ua:0 ap:0 ep:1 wo:f oos:" + behindKiB + "\n"
}

var samples = map[string]State{
	header:                           {},
	header + " 0: cs:Unconfigured\n": {},
	proc("cs:Connected ro:Primary/Secondary ds:UpToDate/UpToDate C r-----", "0"): {
		Connection: "Connected", Own: Side{true, UpToDate}, Peer: Side{false, UpToDate},
	},
	proc("cs:WFConnection ro:Primary/Unknown ds:UpToDate/DUnknown C s---F-", "8"): {
		Connection: "WFConnection", Own: Side{true, UpToDate}, Peer: Side{false, "DUnknown"}, Held: true, BehindBytes: 8 << 10,
	},
	proc("cs:StandAlone ro:Secondary/Unknown ds:Consistent/DUnknown   r-----", "0"): {
		Connection: "StandAlone", Own: Side{false, Consistent}, Peer: Side{false, "DUnknown"},
	},
	proc("cs:SyncTarget ro:Secondary/Primary ds:Inconsistent/UpToDate C r-----", "1024") +
		"\t[>....................] sync'ed:  4.5% (1024/1048508)K\n\tfinish: 0:00:40 speed: 24,576 (24,576) want: 41,040 K/sec\n": {
		Connection: "SyncTarget", Own: Side{false, Inconsistent}, Peer: Side{true, UpToDate}, BehindBytes: 1 << 20, ResyncPercent: 4.5,
	},
}

func TestParse(t *testing.T) {
	for text, want := range samples {
		got, err := Parse(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
	for _, text := range []string{"", "version: 9.2.12 (api:2/proto:118-122)\n", header + " 0: cs:Connected in another form\n"} {
		_, err := Parse(text)
		assert.ErrorContains(t, err, "DRBD 8.4", "what cannot be read must not pass for a device that is down")
	}
}

func TestTextThatIsCutShortGivesNoOtherDisks(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for text, whole := range samples {
		for range 200 {
			if got, err := Parse(text[:random.IntN(len(text))]); err == nil && got.Up() {
				assert.Equal(t, [2]Side{whole.Own, whole.Peer}, [2]Side{got.Own, got.Peer})
			}
		}
	}
}

// The names are those of drbd_strings.c.
func TestWhichStatesAreConnected(t *testing.T) {
	for want, names := range map[bool][]string{
		false: {
			"", "StandAlone", "Disconnecting", "Unconnected", "Timeout", "BrokenPipe", "NetworkFailure", "ProtocolError", "TearDown",
			"WFConnection", "WFReportParams",
		},
		true: {
			"Connected", "StartingSyncS", "StartingSyncT", "WFBitMapS", "WFBitMapT", "WFSyncUUID", "SyncSource", "SyncTarget",
			"PausedSyncS", "PausedSyncT", "VerifyS", "VerifyT",
		},
	} {
		for _, name := range names {
			assert.Equal(t, want, State{Connection: name}.Connected(), name)
		}
	}
}

func TestWithMetadataIsNeverMoreThanTheDisk(t *testing.T) {
	// DRBD makes a device of 1,048,508 KiB of a disk of 1 GiB.
	assert.InDelta(t, 1<<30-2048, WithMetadata(1048508<<10), 2048)
}

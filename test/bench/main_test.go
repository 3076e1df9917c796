//go:build bench

// Package bench measures Lunar against bare commands, against the usual libraries, and against itself at scale.
// Each benchmark runs its own rounds, so it is run once: see make bench.
package bench

import (
	"fmt"
	"log/slog"
	"math"
	"os"
	"slices"
	"testing"
	"time"

	"k8s.io/klog/v2"
)

// These end the name of a figure's twin, which has no bound: on a disk with no added delay, and on one that needs no flush.
const (
	undelayed = "_undelayed"
	noCache   = "_no_cache"
)

// target is a figure that the run ends with, and its bound if it has one.
type target struct {
	name            string
	atLeast, atMost float64
}

var (
	targets = []target{
		{name: "write_vs_tgt", atLeast: 1.2},
		{name: "read_vs_tgt", atLeast: 1},
		{name: "write_vs_unsafe", atLeast: 0.85},
		{name: "first_write_vs_overwrite"},
		{name: "thin_write_vs_release", atLeast: 3},
		{name: "neighbour_latency", atMost: 1.5},
		{name: "mariadb_vs_release"},
		{name: "pair_write_vs_single", atLeast: 0.8},
		{name: "stage_vs_floor", atMost: 1.15},
		{name: "library_vs_stage", atLeast: 1.5},
		{name: "burst_vs_floor", atMost: 1.15},
		{name: "crowded_vs_empty", atMost: 1.5},
		{name: "restage_processes", atMost: 4},
		{name: "agent_200_vs_10", atMost: 1.1},
		{name: "controller_10000_vs_100", atMost: 1.5},
		{name: "parallel_speedup", atLeast: 20},
		{name: "controller_rss_mib", atMost: 100},
	}
	figures = map[string]float64{}
)

// TestMain reports a missed target and does not fail for it, since a busy machine can cause one.
func TestMain(m *testing.M) {
	// The mock would log each call that a flood abandons.
	klog.SetSlogLogger(slog.New(slog.DiscardHandler))
	code := m.Run()
	var lines string
	for _, t := range targets {
		value, measured := figures[t.name]
		if measured && (value < t.atLeast || t.atMost > 0 && value > t.atMost) {
			fmt.Printf("MISSED: the target for %s is %g\n", t.name, max(t.atLeast, t.atMost))
		}
		lines += figureLine(t.name) + figureLine(t.name+undelayed) + figureLine(t.name+noCache)
	}
	fmt.Print("\n", lines)
	os.Exit(code)
}

func figureLine(name string) string {
	value, measured := figures[name]
	if !measured {
		return ""
	}
	return fmt.Sprintf("%s %g\n", name, math.Round(value*100)/100)
}

// side is one half of a comparison.
type side struct {
	name    string
	measure func() time.Duration
}

// compare returns a's time over b's.
func compare(rounds int, a, b side) float64 {
	samples := takeTurns(rounds, a, b)
	return ratio("the first over the second", samples[0], samples[1])
}

func ratio(name string, a, b []time.Duration) float64 {
	return medianRatio(name, inSeconds(a), inSeconds(b))
}

// medianRatio divides within each round, since a shared host's speed drifts between rounds.
func medianRatio(name string, a, b []float64) float64 {
	ratios := make([]float64, len(a))
	for round := range a {
		ratios[round] = a[round] / b[round]
	}
	return printMedian(name, "x", ratios)
}

// takeTurns has another side go first in each round, and returns each side's times.
func takeTurns(rounds int, sides ...side) [][]time.Duration {
	samples := make([][]time.Duration, len(sides))
	for round := range rounds {
		for turn := range sides {
			i := (round + turn) % len(sides)
			samples[i] = append(samples[i], sides[i].measure())
		}
	}
	for i, s := range sides {
		summarize(s.name, samples[i])
	}
	return samples
}

// summarize prints the median and the spread, and returns the median in seconds.
func summarize(name string, samples []time.Duration) float64 {
	return printMedian(name, "s", inSeconds(samples))
}

func inSeconds(samples []time.Duration) []float64 {
	seconds := make([]float64, len(samples))
	for i, sample := range samples {
		seconds[i] = sample.Seconds()
	}
	return seconds
}

func printMedian(name, unit string, values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	median := (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
	fmt.Printf("  %-44s median %9.4f %s, from %.4f to %.4f, of %d\n", name, median, unit, sorted[0], sorted[len(sorted)-1], len(sorted))
	return median
}

func timed(work func()) time.Duration {
	start := time.Now()
	work()
	return time.Since(start)
}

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

// target is a figure that the run ends with, and its bound.
type target struct {
	name            string
	atLeast, atMost float64
}

var (
	targets = []target{
		{name: "stage_vs_floor", atMost: 1.15},
		{name: "library_vs_stage", atLeast: 1.5},
		{name: "burst_vs_floor", atMost: 1.15},
		{name: "crowded_vs_empty", atMost: 1.2},
		{name: "restage_processes", atMost: 4},
		{name: "agent_200_vs_10", atMost: 1.5},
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
		if !measured {
			continue
		}
		if value < t.atLeast || t.atMost > 0 && value > t.atMost {
			fmt.Printf("MISSED: the target for %s is %g\n", t.name, max(t.atLeast, t.atMost))
		}
		lines += fmt.Sprintf("%s %g\n", t.name, math.Round(value*100)/100)
	}
	fmt.Print("\n", lines)
	os.Exit(code)
}

// side is one half of a comparison.
type side struct {
	name    string
	measure func() time.Duration
}

// compare returns a's median over b's.
func compare(rounds int, a, b side) float64 {
	medians := takeTurns(rounds, a, b)
	return medians[0] / medians[1]
}

// takeTurns has another side go first in each round, and returns each side's median.
func takeTurns(rounds int, sides ...side) (medians []float64) {
	samples := make([][]time.Duration, len(sides))
	for round := range rounds {
		for turn := range sides {
			i := (round + turn) % len(sides)
			samples[i] = append(samples[i], sides[i].measure())
		}
	}
	for i, s := range sides {
		medians = append(medians, summarize(s.name, samples[i]))
	}
	return medians
}

// summarize prints the median and the spread, and returns the median in seconds.
func summarize(name string, samples []time.Duration) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	median := (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
	fmt.Printf("  %-44s median %9.4f s, from %.4f to %.4f, of %d\n",
		name, median.Seconds(), sorted[0].Seconds(), sorted[len(sorted)-1].Seconds(), len(sorted))
	return median.Seconds()
}

func timed(work func()) time.Duration {
	start := time.Now()
	work()
	return time.Since(start)
}

package failover

import (
	"flag"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

var seed = flag.Uint64("seed", 1, "varies the delays and choices of TestNeverTwoWriters")

// The node writes on throughout, which a node without power could not.
var losses = map[string]func(*world){
	"cut off": func(w *world) { w.cutOff(first, connectedGrace) },
	"deleted": func(w *world) { w.deleteFirst() },
}

func TestNeverTwoWriters(t *testing.T) {
	mishaps := map[string]func(*world){
		"the controller is killed": (*world).killController,
		"the node returns":         func(w *world) { w.bringBack(first) },
	}
	for loss, lose := range losses {
		for mishap, befall := range mishaps {
			t.Run(loss+", "+mishap, func(t *testing.T) {
				for step, reached := 1, true; reached; step++ {
					reached = false
					// A second writer of a shared volume is one that nothing but the bar would refuse.
					o := options{seed: *seed<<16 + uint64(step), shared: (uint64(step)+*seed)%4 != 0}
					o.atStep = func(w *world, now int) {
						if now == step {
							reached = true
							befall(w)
						} else if now > step && w.oneIn(100) {
							w.killController()
						}
					}
					inWorld(t, o, func(w *world) {
						w.locked(func() { lose(w) })
						w.awaitServing()
						w.run(2 * longestLag)
					})
					if t.Failed() {
						t.Fatalf("at step %d, with -seed %d", step, *seed)
					}
					assert.True(t, reached || step > 30, fmt.Sprint("a failover has only ", step, " steps"))
				}
			})
		}
	}
}

func TestWithoutTheBarThereAreTwoWriters(t *testing.T) {
	var breaches []string
	for seed := uint64(0); seed < 50 && !slices.Contains(breaches, "two writers"); seed++ {
		inWorld(t, options{seed: seed, shared: true, withoutBar: true}, func(w *world) {
			w.locked(func() { w.cutOff(first, connectedGrace) })
			w.runUntil(connectedGrace, w.serving)
			w.locked(func() { breaches = w.breaches })
		})
	}
	assert.Contains(t, breaches, "two writers")
}

package main

import (
	"slices"
	"time"
)

// sample is the result of one turn.
type sample struct {
	amount       float64 // in the workload's unit
	elapsed, cpu time.Duration
	// daemonCPU is 0 unless the client is rdmafs.
	daemonCPU time.Duration
	mode      string
}

func (s sample) rate() float64 { return s.amount / s.elapsed.Seconds() }

// samples are one client's rounds of one workload. There is at least one.
type samples []sample

// summary is in units a second.
type summary struct{ slowest, median, fastest float64 }

func (all samples) summary() summary {
	var rates []float64
	for _, s := range all {
		rates = append(rates, s.rate())
	}
	slices.Sort(rates)
	n := len(rates)
	return summary{rates[0], (rates[(n-1)/2] + rates[n/2]) / 2, rates[n-1]}
}

// faster chooses by the median. The first may be empty.
func faster(a, b samples) samples {
	if len(a) > 0 && a.summary().median >= b.summary().median {
		return a
	}
	return b
}

// daemonMicroseconds is the daemon's processor time for each unit, over all rounds.
func (all samples) daemonMicroseconds() float64 {
	var microseconds, units float64
	for _, s := range all {
		microseconds += float64(s.daemonCPU) / float64(time.Microsecond)
		units += s.amount
	}
	return microseconds / units
}

// cpuPerGiB pools the rounds of a stream, because the kernel counts CPU time coarsely.
func (all samples) cpuPerGiB() float64 {
	var seconds, gibibytes float64
	for _, s := range all {
		seconds += s.cpu.Seconds()
		gibibytes += s.amount / 1024
	}
	return seconds / gibibytes
}

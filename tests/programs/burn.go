// Uses a known amount of CPU time in two goroutines, and then while it reads the clock.
package main

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"
)

const (
	rusageThread = 1
	stall        = 20 * time.Millisecond
)

var sink uint64

func cpuTime() time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(rusageThread, &usage); err != nil {
		panic(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func inlinedStep(x uint64) uint64 {
	return (x*x + 1) % 1000003 // the hot line
}

//go:noinline
func spin() {
	x := sink
	for i := 0; i < 100000; i++ {
		x = inlinedStep(x)
	}
	sink = x
}

//go:noinline
func readClock() {
	for i := 0; i < 10000; i++ {
		time.Now()
	}
}

func reportOverrun(overrun time.Duration) {
	if file, err := os.OpenFile(".overruns", os.O_WRONLY|os.O_APPEND, 0); err == nil {
		defer file.Close()
		fmt.Fprintln(file, overrun.Milliseconds())
	}
}

// It treats a stall as burn.h does, but has no agent to wait for.
//
//go:noinline
func burn(milliseconds time.Duration, work func()) {
	runtime.LockOSThread()
	now := cpuTime()
	askedEnd := now + milliseconds*time.Millisecond
	for end := askedEnd; now < end; {
		work()
		round := cpuTime() - now
		now += round
		if round > stall && end == askedEnd {
			end += round
			reportOverrun(round)
		}
	}
}

//go:noinline
func inGoroutine(done chan<- bool) {
	burn(300, spin)
	done <- true
}

func main() {
	burn(400, spin)
	done := make(chan bool)
	go inGoroutine(done)
	<-done
	burn(300, readClock)
	if len(os.Args) > 1 {
		if err := exec.Command(os.Args[1], os.Args[2:]...).Run(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	}
}

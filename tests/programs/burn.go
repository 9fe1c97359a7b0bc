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

const rusageThread = 1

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

//go:noinline
func burn(milliseconds time.Duration, work func()) {
	runtime.LockOSThread()
	for end := cpuTime() + milliseconds*time.Millisecond; cpuTime() < end; {
		work()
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

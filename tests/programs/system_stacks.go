// Makes the runtime work on its system and signal stacks, for 300 ms of CPU time in each way.
package main

import (
	"os"
	"runtime"
	"syscall"
	"time"
)

func cpuTime() time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		panic(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

//go:noinline
func asker() {
	callers := make([]uintptr, 32)
	for i := 0; i < 1000; i++ {
		runtime.Callers(0, callers)
	}
}

//go:noinline
func grow(depth int) int {
	var room [128]int
	room[depth%128] = depth
	if depth == 0 {
		return 0
	}
	return grow(depth-1) + room[5]
}

//go:noinline
func deepener(done chan<- int) { done <- grow(200) }

//go:noinline
func growing() {
	done := make(chan int)
	go deepener(done)
	<-done
}

//go:noinline
func yielder() {
	for i := 0; i < 1000; i++ {
		runtime.Gosched()
	}
}

//go:noinline
func signaller() {
	for i := 0; i < 100; i++ {
		if err := syscall.Tgkill(os.Getpid(), syscall.Gettid(), syscall.SIGWINCH); err != nil {
			panic(err)
		}
	}
}

func main() {
	runtime.GOMAXPROCS(1)
	for _, work := range []func(){asker, growing, yielder, signaller} {
		for end := cpuTime() + 300*time.Millisecond; cpuTime() < end; {
			work()
		}
	}
}

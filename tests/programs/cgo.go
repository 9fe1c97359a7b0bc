// Burns time in C and in Go, in loops that only Go's preemption signal can interrupt.
package main

// #include <time.h>
// void in_c(void) { for (clock_t end = clock() + 400000; clock() < end;) for (volatile int i = 0; i < 500000; i++); }
import "C"

import (
	"fmt"
	"runtime"
)

var sink uint64

//go:noinline
func inGo() {
	for {
		sink = sink*sink + 1
	}
}

func main() {
	C.in_c()
	go inGo()
	for start := C.clock(); C.clock()-start < 1000000; {
		runtime.GC()
	}
	fmt.Println("done")
}

// Writes a CPU, a blocking, a goroutine and a heap profile with Go's own runtime.
package main

import (
	"context"
	"os"
	"runtime"
	"runtime/pprof"
	"time"
)

var sink uint64
var held []byte

func step(n uint64) uint64 { return n*6364136223846793005 + 1 }

func spin(depth int) {
	if depth > 0 {
		spin(depth - 1)
	}
	for i := 0; i < 50_000_000; i++ {
		sink = step(sink)
	}
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

func create(name string) *os.File {
	file, err := os.Create(name + ".pb.gz")
	must(err)
	return file
}

func main() {
	runtime.SetBlockProfileRate(1)
	must(pprof.StartCPUProfile(create("cpu")))
	pprof.Do(context.Background(), pprof.Labels("route", "/cart"), func(context.Context) { spin(3) })
	spin(0)
	pprof.StopCPUProfile()
	<-time.After(20 * time.Millisecond)
	held = make([]byte, 8<<20)
	runtime.GC()
	for _, name := range []string{"block", "goroutine", "heap"} {
		must(pprof.Lookup(name).WriteTo(create(name), 0))
	}
}

// A service that puts a deny-list on all its threads while others are starting, and then works.
package main

import (
	"fmt"
	"os/user"
	"runtime"
	"sync"
	"syscall"
	"unsafe"
)

type instruction struct {
	code         uint16
	equal, else_ uint8
	operand      uint32
}

func confine() {
	const load, compare, verdict, kill, allow = 0x20, 0x15, 6, 0x80000000, 0x7fff0000
	const closeRange, seccomp, noNewPrivileges = 436, 317, 38
	code := []instruction{{load, 0, 0, 0}}
	denied := []uint32{syscall.SYS_PERF_EVENT_OPEN, syscall.SYS_UNSHARE, syscall.SYS_MUNLOCK, closeRange}
	for _, number := range denied {
		code = append(code, instruction{compare, 0, 1, number}, instruction{verdict, 0, 0, kill})
	}
	code = append(code, instruction{verdict, 0, 0, allow})
	program := struct {
		length uint16
		code   *instruction
	}{uint16(len(code)), &code[0]}
	runtime.LockOSThread()
	syscall.RawSyscall(syscall.SYS_PRCTL, noNewPrivileges, 1, 0)
	if _, _, failure := syscall.RawSyscall(seccomp, 1, 1, uintptr(unsafe.Pointer(&program))); failure != 0 {
		panic(failure)
	}
}

//go:noinline
func work(done *sync.WaitGroup) {
	runtime.LockOSThread()
	for round := 0; round < 150000000; round++ {
	}
	done.Done()
}

func main() {
	// This makes it a dynamic program.
	user.Current()
	var done sync.WaitGroup
	for index := 0; index < 8; index++ {
		done.Add(1)
		go work(&done)
		if index == 3 {
			confine()
		}
	}
	done.Wait()
	fmt.Println("ok")
}

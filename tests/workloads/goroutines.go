// For each line of stdin, calls `work` in goroutines that take turns, grow their stacks and panic.
package main

import (
	"bufio"
	"fmt"
	"os"
	"runtime"
)

//go:noinline
func grow(n int) int {
	var pad [256]int
	pad[n%256] = n
	if n == 0 {
		runtime.Gosched()
		return 0
	}
	return grow(n-1) + pad[n%256]
}

// Its frame is too large for a new goroutine's stack, so its entry runs twice.
//
//go:noinline
func work(n int) int {
	var pad [2048]int
	pad[n] = n
	if grow(40) > 0 && n%10 == 3 {
		panic("three")
	}
	return 2 * pad[n]
}

// After a recovery it leaves by a return that no jump leads to.
//
//go:noinline
func catcher(n int) (result int) {
	defer func() {
		if recover() != nil {
			result = -1
		}
	}()
	return work(n)
}

func main() {
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		results := make(chan int)
		for n := 0; n < 20; n++ {
			go func(n int) { results <- catcher(n) }(n)
		}
		sum := 0
		for n := 0; n < 20; n++ {
			sum += <-results
		}
		fmt.Println("sum", sum)
	}
	os.Exit(7)
}

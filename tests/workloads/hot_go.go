// The chain of hot.c. Its leaf has no frame of its own.
package main

var sink int

func mix() {
	for round := 0; round < 1000000; round++ {
		sink += round
	}
}

//go:noinline
func inner() {
	mix()
}

func middle() {
	inner()
	sink++
}

//go:noinline
func outer() {
	for turn := 0; turn < 600; turn++ {
		middle()
	}
}

func main() {
	outer()
}

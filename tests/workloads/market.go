// Arguments in Go's own registers and on its stack, for probes.
package main

type Order struct {
	id   int32
	city string
}

//go:noinline
func (order *Order) Place(_ int, note string, weight float64, count int8, pair [2]int64, last uint16) (string, int) {
	return note[:2], int(order.id) + int(count)
}

//go:noinline
func Pick[T any](count int, value T) T {
	if count < 0 {
		panic(count)
	}
	return value
}

func main() {
	order := &Order{7, "Oslo and more"[:4]}
	order.Place(1, "hello there"[:5], 0.5, -3, [2]int64{8, 9}, 65000)
	Pick(6, "x")
}

// Ten 32-bit lseek calls and an exit, whose numbers are readv and write on x86-64.
// Build with -m32 -nostdlib -static.

enum { EXIT = 1, LSEEK = 19 };

static void call(int number, int first, int second) {
    __asm__ volatile("int $0x80" : "+a"(number) : "b"(first), "c"(second), "d"(0) : "memory");
}

void _start(void) {
    for (int n = 0; n < 10; n++)
        call(LSEEK, 1000, n);
    call(EXIT, 0, 0);
}

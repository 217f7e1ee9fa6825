/* A known tree of calls, for instruction traces. Build it with -O2, so that hop() jumps to leaf(). */
#include <setjmp.h>
#include <unistd.h>

#define FUNCTION __attribute__((noipa))

static volatile int sink;
static jmp_buf escape;

FUNCTION void leaf(void)
{
    for (int round = 0; round < 3; round++)
        sink += sink & 1 ? 1 : 3;
}

FUNCTION void hop(void)
{
    sink++;
    leaf();
}

FUNCTION void recurse(int depth)
{
    if (depth > 0)
        recurse(depth - 1);
    sink++;
}

FUNCTION void thrower(void)
{
    longjmp(escape, 1);
}

FUNCTION void middle(void)
{
    thrower();
    sink++;
}

FUNCTION void catcher(void)
{
    if (!setjmp(escape))
        middle();
    leaf();
    sink++;
}

FUNCTION void through(void (*pointer)(void))
{
    pointer();
    sink = getppid();
}

FUNCTION void tree(void)
{
    hop();
    recurse(2);
    catcher();
    through(leaf);
    sink++;
}

int main(void)
{
    for (int round = 0; round < 20; round++)
        tree();
    _exit(0);
}

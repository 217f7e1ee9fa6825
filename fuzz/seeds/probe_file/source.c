// Compiled into a seed, which is mostly notes and DWARF.
#include <sys/sdt.h>
struct node { struct node *next; char name[8]; int bits : 3; short grid[2][3]; };
int total;
int visit(struct node *list, long at) { STAP_PROBE3(seed, visit, list, total, list->grid[at][1]); return list->bits; }

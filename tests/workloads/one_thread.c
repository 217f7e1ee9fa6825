// A dlfilter that keeps the samples of the thread whose id is its --dlarg. It declares only the
// beginnings of perf's structs.

#include <stdint.h>
#include <stdlib.h>

struct sample {
    uint32_t size;
    uint16_t latencies[2];
    uint64_t ip;
    int32_t pid, tid;
};

struct {
    void *resolve_ip, *resolve_addr;
    char **(*args)(void *context, int *count);
    void *others[127];
} perf_dlfilter_fns;

static int wanted;

int start(void **data, void *context) {
    int count;
    wanted = atoi(perf_dlfilter_fns.args(context, &count)[0]);
    return 0;
}

int filter_event(void *data, const struct sample *sample, void *context) {
    return sample->tid != wanted;
}

// A dlfilter that writes down all that it is told, so that two hosts can be compared.
//
//   --dlarg FILE   where to write
//   --dlarg MODE   `thirds` drops each third sample early, and each third late;
//                  `start` or `sample` fails there

#include <perf/perf_dlfilter.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct perf_dlfilter_fns perf_dlfilter_fns;
#define HOST perf_dlfilter_fns

struct state {
    FILE *out;
    const char *mode;
    long early, late;
};

static void bytes(FILE *out, const char *key, const void *data, long size) {
    fprintf(out, "\t%s=", key);
    for (long i = 0; i < size; i++)
        fprintf(out, "%02x", ((const unsigned char *)data)[i]);
}

static void location(FILE *out, const char *key, const struct perf_dlfilter_al *al) {
    fprintf(out, "\t%s=", key);
    if (al)
        fprintf(out, "%s+%x %s %llx %llx-%llx binding %d wide %d kernel %d", al->sym ?: "-",
                al->symoff, al->dso ?: "-", al->addr, al->sym_start, al->sym_end, al->sym_binding,
                al->is_64_bit, al->is_kernel_ip);
}

int start(void **data, void *ctx) {
    int count;
    char **arguments = HOST.args(ctx, &count);
    if (count != 2 || HOST.resolve_ip(ctx) || HOST.attr(ctx) || !strcmp(arguments[1], "start"))
        return -22;
    struct state *state = *data = calloc(1, sizeof *state);
    state->out = fopen(arguments[0], "w");
    state->mode = arguments[1];
    return state->out ? 0 : -2;
}

int filter_event_early(void *data, const struct perf_dlfilter_sample *sample, void *ctx) {
    struct state *state = data;
    return ++state->early % 3 == 0;
}

int filter_event(void *data, const struct perf_dlfilter_sample *s, void *ctx) {
    struct state *state = data;
    FILE *out = state->out;
    if (++state->late == 5 && !strcmp(state->mode, "sample"))
        return -5;

    const struct perf_event_attr *attr = HOST.attr(ctx);
    fprintf(out, "event=%s\tattr=%u %llu %llx\ttime=%llu\ttask=%d %d %d\tip=%llx\taddr=%llx %d",
            s->event, attr->type, attr->config, attr->sample_type, s->time, s->pid, s->tid, s->cpu,
            s->ip, s->addr, s->addr_correlates_sym);
    fprintf(out, "\tothers=%llx %llx %llu %llu %u %u %u %d %d %llu", s->id, s->stream_id, s->period,
            s->weight, s->flags, s->cpumode, s->misc, s->machine_pid, s->vcpu, s->brstack_nr);
    bytes(out, "raw", s->raw_data, s->raw_size);
    bytes(out, "callchain", s->raw_callchain, 8 * s->raw_callchain_nr);

    const struct perf_dlfilter_al *al = HOST.resolve_ip(ctx);
    fprintf(out, "\tcomm=%s", al->comm);
    location(out, "at_ip", al);
    bytes(out, "build_id", al->buildid, al->buildid_size);
    location(out, "at_addr", HOST.resolve_addr(ctx));

    struct perf_dlfilter_al next = {.size = sizeof next};
    location(out, "after_ip", HOST.resolve_address(ctx, s->ip + 1, &next) == 0 ? &next : NULL);

    __u32 number;
    const char *file = HOST.srcline(ctx, &number);
    fprintf(out, "\tline=%s:%u", file ? strrchr(file, '/') ?: file : "", number);
    const __u8 *instruction = HOST.insn(ctx, &number);
    bytes(out, "instruction", instruction, number);
    char code[24];
    bytes(out, "code", code, HOST.object_code(ctx, s->ip, code, sizeof code));
    fputc('\n', out);
    return state->late % 3 == 0;
}

int stop(void *data, void *ctx) {
    struct state *state = data;
    fprintf(state->out, "early=%ld\tlate=%ld\n", state->early, state->late);
    return fclose(state->out);
}

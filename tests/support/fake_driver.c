/* Both of the driver's libraries in one file. fake_driver.py writes machine.h. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    const char *name, *uuid;
    int major, minor, bus;
    int mig; /* the number of instances, or -1 with MIG mode off */
} Gpu;

#include "machine.h"

static void enter(const char *function) {
    if (!strcmp(function, HANG_IN))
        for (;;) pause();
    if (!strcmp(function, CRASH_IN)) raise(SIGSEGV);
}
#define ENTER enter(__func__)

#ifdef LIBCUDA
static const Gpu *order[16], *visible[16];
static int ordered, shown;

static int fastest_first(const void *a, const void *b) {
    const Gpu *x = *(const Gpu **)a, *y = *(const Gpu **)b;
    int by_speed = (y->major * 10 + y->minor) - (x->major * 10 + x->minor);
    return by_speed ? by_speed : x->bus - y->bus;
}

static const Gpu *named(const char *entry) {
    if (*entry >= '0' && *entry <= '9') return atoi(entry) < ordered ? order[atoi(entry)] : NULL;
    for (int n = 0; n < ordered; n++)
        if (strlen(entry) > 4 && !strncmp(entry + 4, order[n]->uuid + 4, 8)) return order[n];
    return NULL;
}

int cuInit(unsigned flags) {
    ENTER;
    printf("a driver may print {anything");
    fflush(stdout);
    if (CUDA_STATUS) return CUDA_STATUS;
    for (int n = 0; n < COUNT; n++)
        if (GPUS[n].mig) order[ordered++] = &GPUS[n];
    qsort(order, ordered, sizeof *order, fastest_first);
    const char *mask = getenv("CUDA_VISIBLE_DEVICES");
    if (!mask) memcpy(visible, order, sizeof order), shown = ordered;
    for (char *rest = mask ? strdup(mask) : NULL, *entry; (entry = strsep(&rest, ","));) {
        const Gpu *gpu = named(entry);
        if (!gpu) break;
        for (int n = 0; n < shown; n++)
            if (visible[n] == gpu) return 101;
        visible[shown++] = gpu;
    }
    return shown ? 0 : 100;
}

int cuDriverGetVersion(int *version) { ENTER; *version = CUDA_VERSION; return 0; }
int cuDeviceGetCount(int *count) { ENTER; *count = shown; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetName(char *name, int size, int device) {
    snprintf(name, size, "%s%s", visible[device]->name, visible[device]->mig > 0 ? " MIG 1g.5gb" : "");
    return 0;
}
int cuDeviceGetPCIBusId(char *id, int size, int device) {
    snprintf(id, size, "0000:%02X:00.0", visible[device]->bus);
    return 0;
}
int cuDeviceGetUuid(unsigned char *bytes, int device) {
    const char *text = visible[device]->uuid + 4;
    for (int n = 0; n < 16; n++, text += 2) sscanf(text += *text == '-', "%2hhx", &bytes[n]);
    return 0;
}
int cuDeviceGetAttribute(int *value, int attribute, int device) {
    *value = attribute == 75 ? visible[device]->major : visible[device]->minor;
    return attribute == 75 || attribute == 76 ? 0 : 1;
}

#else
enum { NOT_FOUND = 6 };
typedef struct { const Gpu *gpu; int instance; } Handle;

static int new_handle(Handle **handle, const Gpu *gpu, int instance) {
    *(*handle = malloc(sizeof **handle)) = (Handle){gpu, instance};
    return 0;
}

int nvmlInitWithFlags(unsigned flags) { enter("nvmlInit"); return NVML_STATUS; }
int nvmlInit_v2(void) { return nvmlInitWithFlags(0); }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { strncpy(text, DRIVER, size); return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { ENTER; *count = COUNT; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned n, Handle **handle) { return new_handle(handle, &GPUS[n], -1); }
int nvmlDeviceGetName(Handle *h, char *text, unsigned size) { strncpy(text, h->gpu->name, size); return 0; }
int nvmlDeviceGetUUID(Handle *h, char *text, unsigned size) {
    if (h->instance < 0) strncpy(text, h->gpu->uuid, size);
    else snprintf(text, size, "MIG-%.35s%d", h->gpu->uuid + 4, h->instance);
    return 0;
}
int nvmlDeviceGetCudaComputeCapability(Handle *h, int *major, int *minor) {
    *major = h->gpu->major, *minor = h->gpu->minor;
    return 0;
}
int nvmlDeviceGetPciInfo_v3(Handle *h, char *info) {
    sprintf(info + 36, "00000000:%02X:00.0", h->gpu->bus); /* nvmlPciInfo_t.busId */
    return 0;
}
int nvmlDeviceGetMigMode(Handle *h, unsigned *now, unsigned *pending) {
    *now = *pending = h->gpu->mig >= 0;
    return 0;
}
int nvmlDeviceGetMaxMigDeviceCount(Handle *h, unsigned *count) { *count = 7; return 0; }
int nvmlDeviceGetMigDeviceHandleByIndex(Handle *h, unsigned n, Handle **handle) {
    return (int)n < h->gpu->mig ? new_handle(handle, h->gpu, n) : NOT_FOUND;
}
#endif

// What Ray and catsweep call of NVIDIA's management library, for a machine with three GPUs.
#include <string.h>

int nvmlInit_v2(void) { return 0; }
int nvmlInitWithFlags(unsigned flags) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **device) { return 0; }

int nvmlDeviceGetCount_v2(unsigned *count) {
  *count = 3;
  return 0;
}

int nvmlDeviceGetName(void *device, char *name, unsigned length) {
  strncpy(name, "NVIDIA T4", length);
  return 0;
}

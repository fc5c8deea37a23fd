// Calls the driver by name, so that a program links on a machine that has none.
#include <cuda.h>
#include <dlfcn.h>

#define QUOTED(name) #name
#define DRIVER(name) ((decltype(&name))dlsym(dlopen("libcuda.so.1", RTLD_NOW), QUOTED(name)))

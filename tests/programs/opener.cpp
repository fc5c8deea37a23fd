// Opens the library that its argument names, calls its main, and closes it; twice.
#include <dlfcn.h>

int main(int, char **argv) {
    for (int round = 0; round < 2; ++round) {
        void *library = dlopen(argv[1], RTLD_NOW);
        ((int (*)(int, char **))dlsym(library, "main"))(1, argv);
        dlclose(library);
    }
}

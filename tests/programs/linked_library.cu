// Stands for a stripped program with cuBLAS linked in: it holds the library's variable, and asks the driver for a table.
#include <cstdlib>
#include <dlfcn.h>

int main() {
    const void *table;
    char id[16] = {getenv("CUBLAS_LOGINFO_DBG") != nullptr};
    cudaFree(nullptr);
    ((int (*)(const void **, char *))dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetExportTable"))(&table, id);
}

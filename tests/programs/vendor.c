// Starts as NVIDIA's libraries do.
int cuGetExportTable(const void **table, const void *id);

int start(void) {
    const void *table;
    volatile int code = cuGetExportTable(&table, "0123456789abcdef");
    return code;
}

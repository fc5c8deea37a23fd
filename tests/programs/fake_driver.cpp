// A libcuda.so.1 whose debugger has the version in $VERSION, and answers `initialize` with $STATUS.
#include <cstdio>
#include <cstdlib>

static int succeed() { return 0; }
static int initialize() { return strtol(getenv("STATUS"), nullptr, 0); }
static int (*table[256])();

extern "C" {
unsigned cudbgApiClientPid, cudbgApiClientRevision, cudbgSessionId;

int cudbgGetAPIVersion(unsigned *major, unsigned *minor, unsigned *revision) {
    return sscanf(getenv("VERSION"), "%u.%u.%u", major, minor, revision) != 3;
}

int cudbgGetAPI(unsigned, unsigned, unsigned, void **api) {
    for (auto &slot : table) slot = succeed;
    table[0] = initialize;
    *api = table;
    return 0;
}
}

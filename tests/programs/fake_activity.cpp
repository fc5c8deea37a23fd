// Stands in for libcupti, with the real header's records, and for a program whose driver loads the agent. Each
// kernel's name has the blocks that the toolkit's occupancy calculator lets an SM hold.
#include <cstdlib>
#include <cstring>
#include <cuda_occupancy.h>
#include <cupti.h>
#include <dlfcn.h>
#include <set>
#include <string>
#include <unistd.h>
#include <vector>

static CUpti_BuffersCallbackRequestFunc request;
static CUpti_BuffersCallbackCompleteFunc complete;
static CUpti_TimestampCallbackFunc now;
static std::set<CUpti_ActivityKind> enabled;
constexpr size_t SLOT = 512;

extern "C" {
CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc own) { return now = own, CUPTI_SUCCESS; }
CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) { return enabled.insert(kind), CUPTI_SUCCESS; }
CUptiResult cuptiGetResultString(CUptiResult, const char **text) { return *text = "CUPTI_ERROR_FAKE", CUPTI_SUCCESS; }

CUptiResult cuptiActivityEnableDriverApi(CUpti_CallbackId call, uint8_t) {
    if (call != CUPTI_DRIVER_TRACE_CBID_cuKernelGetName) abort();
    return CUPTI_SUCCESS;
}

CUptiResult cuptiSetThreadIdType(CUpti_ActivityThreadIdType type) {
    return type == CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM ? CUPTI_SUCCESS : CUPTI_ERROR_UNKNOWN;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc ask, CUpti_BuffersCallbackCompleteFunc give) {
    return request = ask, complete = give, CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext, uint32_t, size_t *dropped) {
    return *dropped = getenv("DROP") ? 7 : 0, CUPTI_SUCCESS;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t, const char **name) {
    *name = domain == CUPTI_CB_DOMAIN_RUNTIME_API ? "cudaLaunchKernel_ptsz_v7000" : domain == CUPTI_CB_DOMAIN_DRIVER_API ? "cuMemcpyHtoD_v2" : "";
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t size, CUpti_Activity **record) {
    uint8_t *next = *record ? (uint8_t *)*record + SLOT : buffer;
    return next < buffer + size ? *record = (CUpti_Activity *)next, CUPTI_SUCCESS : CUPTI_ERROR_MAX_LIMIT_REACHED;
}
}

static uint8_t *buffer;
static size_t size, filled;
static uint64_t time_now;

static void hand_over() {
    if (buffer) complete(nullptr, 0, buffer, size, filled);
    buffer = nullptr, filled = 0;
}

template <class Record> static Record &add(CUpti_ActivityKind kind) {
    size_t most;
    if (!enabled.count(kind)) abort();
    if (filled + SLOT > size) hand_over();
    if (!buffer) request(&buffer, &size, &most);
    auto &record = *(Record *)memset(buffer + filled, 0xEE, SLOT);
    filled += SLOT, record.kind = kind;
    return record;
}

template <class Record> static Record &timed(CUpti_ActivityKind kind, uint64_t nanoseconds, uint32_t correlation) {
    auto &record = add<Record>(kind);
    record.start = time_now, record.end = time_now += nanoseconds, record.correlationId = correlation;
    return record;
}

static void launch(const std::string &name, uint32_t device, int threads, int registers, int shared) {
    static uint32_t correlation = 100;
    timed<CUpti_ActivityAPI>(CUPTI_ACTIVITY_KIND_RUNTIME, 3000, ++correlation).threadId = 42;
    auto &kernel = timed<CUpti_ActivityKernel10>(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, 2000, correlation);
    if (getenv("FAULT")) kernel.start = kernel.end = 0;
    kernel.name = strdup(name.c_str()), kernel.deviceId = device, kernel.streamId = 7;
    kernel.gridX = 2, kernel.gridY = 3, kernel.gridZ = 4, kernel.blockX = threads, kernel.blockY = kernel.blockZ = 1;
    kernel.registersPerThread = registers, kernel.staticSharedMemory = shared / 4, kernel.dynamicSharedMemory = shared - shared / 4;
}

static void fill_sms(uint32_t id, int major, int minor, int warps, int blocks, int shared_kb) {
    auto &device = add<CUpti_ActivityDevice5>(CUPTI_ACTIVITY_KIND_DEVICE);
    device.id = id, device.name = "Fake GPU", device.computeCapabilityMajor = major, device.computeCapabilityMinor = minor;
    device.numMultiprocessors = 132, device.coreClockRate = 1980000, device.globalMemoryBandwidth = 3352320000;
    device.maxWarpsPerMultiprocessor = warps, device.maxBlocksPerMultiprocessor = blocks;
    device.maxRegistersPerMultiprocessor = 65536, device.maxSharedMemoryPerMultiprocessor = shared_kb << 10;
    cudaOccDeviceProp limits;
    limits.computeMajor = major, limits.computeMinor = minor, limits.warpSize = 32, limits.numSms = 132;
    limits.maxThreadsPerBlock = 1024, limits.maxThreadsPerMultiprocessor = 32 * warps;
    limits.regsPerBlock = limits.regsPerMultiprocessor = 65536;
    limits.sharedMemPerBlock = 48 << 10, limits.sharedMemPerMultiprocessor = shared_kb << 10;
    limits.reservedSharedMemPerBlock = major >= 8 ? 1024 : 0;
    limits.sharedMemPerBlockOptin = limits.sharedMemPerMultiprocessor - limits.reservedSharedMemPerBlock;
    for (int threads : {32, 100, 256, 640})
        for (int registers : {16, 33, 72, 96})
            for (int shared : {0, 4100, 20000, 48 << 10}) {
                cudaOccFuncAttributes kernel;
                cudaOccDeviceState state;
                cudaOccResult result;
                kernel.maxThreadsPerBlock = 1024, kernel.numRegs = registers, kernel.sharedSizeBytes = shared;
                if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &limits, &kernel, &state, threads, 0)) abort();
                static int number;
                auto name = "kernel " + std::to_string(number++) + " fits " + std::to_string(result.activeBlocksPerMultiprocessor);
                launch(name, id, threads, registers, shared);
            }
}

extern "C" CUptiResult cuptiActivityFlushAll(uint32_t flags) {
    if (flags != CUPTI_ACTIVITY_FLAG_FLUSH_FORCED) return CUPTI_SUCCESS;
    time_now = now();
    timed<CUpti_ActivityAPI>(CUPTI_ACTIVITY_KIND_DRIVER, 10, 1).threadId = 42;
    auto &copy = timed<CUpti_ActivityMemcpy6>(CUPTI_ACTIVITY_KIND_MEMCPY, 9000000, 1);
    copy.srcKind = CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE, copy.dstKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
    copy.bytes = 4096, copy.deviceId = 0, copy.streamId = 7;
    timed<CUpti_ActivityAPI>(CUPTI_ACTIVITY_KIND_DRIVER, 10, 2).threadId = 42;
    auto &peer = timed<CUpti_ActivityMemcpyPtoP4>(CUPTI_ACTIVITY_KIND_MEMCPY2, 500, 2);
    peer.srcKind = peer.dstKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE, peer.bytes = 64, peer.deviceId = 0, peer.streamId = 7;
    auto &fill = timed<CUpti_ActivityMemset4>(CUPTI_ACTIVITY_KIND_MEMSET, 700, 3);
    fill.bytes = 32, fill.deviceId = 0, fill.streamId = 7;
    fill_sms(0, 9, 0, 64, 32, 228);
    fill_sms(1, 8, 6, 48, 16, 100);
    fill_sms(2, 7, 5, 32, 16, 64);
    for (int count = 0; count < 1000; ++count) launch("_Z4tickPi", 0, 32, 8, 0);
    hand_over();
    return CUPTI_SUCCESS;
}

int main(int argc, char **) {
    auto start = (int (*)())dlsym(dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_NOW), "InitializeInjection");
    start();
    if (argc > 1) _exit(0);
}

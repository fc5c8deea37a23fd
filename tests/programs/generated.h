// For programs that write their kernels as PTX while they run, which suits instructions with very many forms.
#include "check.h"
#include "driver.h"
#include <cstdlib>
#include <string>
#include <sys/wait.h>
#include <unistd.h>
using std::string;
using std::to_string;

// Compiles a kernel. Its body has the thread's index in `tid`, and the address of 40 KiB of shared memory in `tile`.
inline CUfunction compile(const string &parameters, const string &body, const string &directives = "") {
    string text = ".version 8.5\n.target sm_90a\n.address_size 64\n.visible .entry k(" + parameters + ")" + directives +
        "{ .shared .align 1024 .b8 memory[40960]; .reg .b32 tid, tile; mov.u32 tid, %tid.x; mov.u32 tile, memory;\n" + body + "ret; }";
    CUmodule module;
    CUfunction kernel = nullptr;
    char log[512] = "";
    CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void *values[] = {log, (void *)sizeof log};
    if (DRIVER(cuModuleLoadDataEx)(&module, text.c_str(), 2, options, values)) printf("refused: %s\n", log);
    else DRIVER(cuModuleGetFunction)(&kernel, module, "k");
    return kernel;
}

template <class... T> void launch(CUfunction kernel, int blocks, int threads, T... values) {
    void *arguments[] = {&values...};
    if (kernel) DRIVER(cuLaunchKernel)(kernel, blocks, 1, 1, threads, 1, 1, 0, 0, arguments, nullptr);
}

// The PTX with which 128 threads copy the first 32 KiB of the tile from or to the address in a register.
inline string copy_tile(bool is_load, const string &address) {
    return "{ .reg .b32 s, v<4>; .reg .b64 g; .reg .pred p; mad.lo.u32 s, tid, 16, tile; mad.wide.u32 g, tid, 16, " + address + "; again:" +
        (is_load ? "ld.global.v4.b32 {v0,v1,v2,v3}, [g]; st.shared.v4.b32 [s], {v0,v1,v2,v3};"
                 : "ld.shared.v4.b32 {v0,v1,v2,v3}, [s]; st.global.v4.b32 [g], {v0,v1,v2,v3};") +
        "add.u32 s, s, 2048; add.u64 g, g, 2048; sub.u32 v0, s, tile; setp.lt.u32 p, v0, 32768; @p bra again; }\n" +
        (is_load ? "fence.proxy.async; bar.sync 0;\n" : "");
}

// Runs something in a process of its own, since a fault spoils the process.
template <class F> void alone(F run) {
    fflush(nullptr);
    if (pid_t child = fork()) return (void)waitpid(child, nullptr, 0);
    cudaFree(nullptr), run(), fflush(nullptr), _exit(0);
}

// Linked into a program, this makes the agent see pages of 64 KiB, and refuses to protect smaller ones of the GPU's.
#include <cstdint>
#include <cstdlib>
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

const long PAGE = 65536;

long sysconf(int name) noexcept { return name == _SC_PAGESIZE ? PAGE : reinterpret_cast<decltype(&sysconf)>(dlsym(RTLD_NEXT, "sysconf"))(name); }

int mprotect(void *start, size_t size, int rights) noexcept {
    static auto real = reinterpret_cast<decltype(&mprotect)>(dlsym(RTLD_NEXT, "mprotect"));
    bool is_gpus = uintptr_t(start) >> 40 == 0x20;
    if (is_gpus && (uintptr_t(start) | size) % PAGE) abort();
    return real(start, size, rights);
}

void *mmap(void *start, size_t size, int rights, int flags, int file, off_t offset) noexcept {
    static auto real = reinterpret_cast<decltype(&mmap)>(dlsym(RTLD_NEXT, "mmap"));
    if (start) return real(start, size, rights, flags, file, offset);
    uintptr_t room = uintptr_t(real(nullptr, size + PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    return real(reinterpret_cast<void *>((room + PAGE - 1) / PAGE * PAGE), size, rights, flags | MAP_FIXED, file, offset);
}

void *mmap64(void *start, size_t size, int rights, int flags, int file, off_t offset) noexcept { return mmap(start, size, rights, flags, file, offset); }

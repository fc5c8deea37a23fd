// On POWER, Zig compiles C for a `long double` that glibc has had only since 2.32, and so calls these functions by new names.
// Nothing in warpstep prints or scans that type, so the old functions do the same.
#include <stdarg.h>
#include <stddef.h>

int vfprintf(void *, const char *, va_list);
int vsnprintf(char *, size_t, const char *, va_list);
int __isoc99_vsscanf(const char *, const char *, va_list);

#define FORWARD(call)       \
    va_list rest;           \
    va_start(rest, format); \
    int result = call;      \
    va_end(rest);           \
    return result

int __fprintfieee128(void *file, const char *format, ...) { FORWARD(vfprintf(file, format, rest)); }
int __snprintfieee128(char *to, size_t room, const char *format, ...) { FORWARD(vsnprintf(to, room, format, rest)); }
int __isoc99_sscanfieee128(const char *text, const char *format, ...) { FORWARD(__isoc99_vsscanf(text, format, rest)); }
int __vsnprintfieee128(char *to, size_t room, const char *format, va_list rest) { return vsnprintf(to, room, format, rest); }

/* Puts a file into the program, as `name` up to `name##_end`, followed by a NUL. */
#pragma once

#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

/* Unless they are hidden, arm64 reaches the symbols through the GOT, where the linker gives both one address. */
#define EMBED_FILE(name, path)                              \
    __asm__(".pushsection .rodata\n"                        \
            ".local " #name ", " #name "_end\n" #name ":\n" \
            ".incbin \"" path "\"\n" #name "_end:\n"        \
            ".byte 0\n"                                     \
            ".popsection\n");                               \
    __attribute__((visibility("hidden"))) extern const char(name)[], name##_end[]

/* Takes one out of the process's memory. It comes back from the program's file if it is read again. */
static inline void embed_page_out(const void *start, size_t size)
{
    size_t page = (size_t)getpagesize(), skipped = -(uintptr_t)start % page;
    if (size > skipped)
        madvise((char *)start + skipped, (size - skipped) / page * page, MADV_DONTNEED);
}

/* Puts a file into the program, as `name` up to `name##_end`, followed by a NUL. */
#pragma once

#define EMBED_FILE(name, path)                              \
    __asm__(".pushsection .rodata\n"                        \
            ".local " #name ", " #name "_end\n" #name ":\n" \
            ".incbin \"" path "\"\n" #name "_end:\n"        \
            ".byte 0\n"                                     \
            ".popsection\n");                               \
    extern const char name[], name##_end[] /* NOLINT(bugprone-macro-parentheses) */

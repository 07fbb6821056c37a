# With CMAKE_SYSROOT, everything but the compiler comes from an unpacked Debian 12, which scripts/lib.sh makes. The
# programs then also run on its loader and libraries, where they lie. This comes before project(), which tries them.
if(NOT CMAKE_SYSROOT)
    return()
endif()

file(GLOB loader ${CMAKE_SYSROOT}/lib/*-linux-gnu/ld-linux*)
get_filename_component(essential "${loader}" DIRECTORY)
get_filename_component(triplet "${essential}" NAME)
set(libraries ${CMAKE_SYSROOT}/usr/lib/${triplet})

set(ENV{PKG_CONFIG_SYSROOT_DIR} ${CMAKE_SYSROOT})
set(ENV{PKG_CONFIG_LIBDIR} ${libraries}/pkgconfig:${CMAKE_SYSROOT}/usr/share/pkgconfig)
set(ENV{PKG_CONFIG_PATH} "")
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_LIBRARY_ARCHITECTURE ${triplet})
set(CMAKE_SKIP_RPATH ON)

# Debian's compilers look beside themselves before they look in the sysroot.
set(CMAKE_EXE_LINKER_FLAGS_INIT "\"-B${libraries}\" \"-L${libraries}\" \"-L${essential}\"")

# The old kind of run path also serves the libraries' own needs. A static program that has one does not start.
set(is_static $<IN_LIST:$<TARGET_PROPERTY:NAME>,envd-program$<SEMICOLON>spawner-program>)
foreach(option --dynamic-linker=${loader} --disable-new-dtags -rpath=${libraries}:${essential}
               -rpath-link=${libraries}:${essential})
    add_link_options($<$<NOT:${is_static}>:LINKER:${option}>)
endforeach()

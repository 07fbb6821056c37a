cmake_minimum_required(VERSION 3.20)
include(cmake/sysroot.cmake)
project(alcove VERSION 0.1.0 LANGUAGES C)

option(ALCOVE_UNIT_TESTS "Build the unit tests, and unless they are cross-compiled, all with ASan and UBSan" OFF)
option(ALCOVE_FUZZ "Build the libFuzzer targets, likewise. It needs clang" OFF)
set(ALCOVE_SANITIZE "" CACHE STRING "Build the server and the gateway with sanitizers: address (with UBSan) or thread")
option(ALCOVE_WERROR "Treat warnings as errors" OFF)

set(CMAKE_C_STANDARD 17)
set(CMAKE_C_EXTENSIONS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Optimised)
endif()
set(CMAKE_C_FLAGS_OPTIMISED "-O2 -g")

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-fstack-protector-strong -fstack-clash-protection -ffunction-sections -fdata-sections
                    -ffile-prefix-map=${PROJECT_SOURCE_DIR}/=)
add_link_options(-Wl,-z,relro,-z,now,-z,noexecstack,--gc-sections)
# Callbacks have the parameters that their caller gives them, and most need only some.
set(WARNINGS -Wall -Wextra -Wno-unused-parameter -Wshadow -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes -Wvla
             $<$<BOOL:${ALCOVE_WERROR}>:-Werror>)

include(cmake/dependencies.cmake)
include(cmake/sanitizers.cmake)
include(cmake/parts.cmake)
include(cmake/dashboard.cmake)

# Each part lists what it uses, and can include nothing else of ours.
add_part(common USES ${LLHTTP_FOR_PARTS} PkgConfig::jansson PkgConfig::libuv PkgConfig::libh2o PkgConfig::libssl
         PkgConfig::libcrypto PkgConfig::libmnl ${WSLAY_LIBRARY})
add_part(envd USES common PkgConfig::zlib SEES egress/addresses.h)
add_part(egress USES common PkgConfig::libnftnl PkgConfig::libcares PkgConfig::libseccomp)
add_part(engine USES egress PkgConfig::sqlite3 PkgConfig::libpq PkgConfig::libxxhash PkgConfig::libcurl
         PkgConfig::libzstd PkgConfig::libarchive SEES envd/protocol.h)
add_part(cgroup USES common SEES engine/runtime.h)
add_part(container USES cgroup PkgConfig::libseccomp SEES envd/protocol.h)
add_part(firecracker USES cgroup PkgConfig::libcurl SEES envd/protocol.h egress/addresses.h nfs/exporter.h)
add_part(e2b-compat USES engine)
add_part(native-api USES engine)
target_compile_definitions(native-api PRIVATE ALCOVE_ARCHITECTURE="${CMAKE_SYSTEM_PROCESSOR}")
target_compile_options(native-api PRIVATE -Wno-missing-field-initializers) # Its tables leave out what they do not need.
add_part(server USES e2b-compat native-api container firecracker PkgConfig::yaml-0.1)

# envd runs in any image, so it is static. It is compiled by itself, since that rules out the sanitizers.
file(GLOB_RECURSE ENVD_SOURCES CONFIGURE_DEPENDS common/*.c envd/*.c)
list(FILTER ENVD_SOURCES EXCLUDE REGEX
     "common/(http/(call|relay|websocket)|loopdev|ext4|command|netlink|tls|authority|libraries)\\.c$")
add_executable(envd-program ${ENVD_SOURCES})
target_include_directories(envd-program PRIVATE ${VIEWS}/common ${VIEWS}/envd)
target_compile_options(envd-program PRIVATE ${WARNINGS} -D_FORTIFY_SOURCE=2)
target_link_libraries(envd-program PRIVATE llhttp jansson uv_a z)
target_link_options(envd-program PRIVATE -static-pie -s -Wl,--wrap=getpwuid_r,--defsym=__wrap_getpwuid_r=without_nss)
set_target_properties(envd-program PROPERTIES OUTPUT_NAME envd)

# The gateway parses what guests send, so it is a small program of its own, which the server carries inside it.
add_executable(gateway-program egress/gateway/main.c)
use_project_options(gateway-program)
collect_reports(gateway-program)
target_link_libraries(gateway-program PRIVATE egress)
target_link_options(gateway-program PRIVATE -Wl,--as-needed $<$<NOT:$<BOOL:${ALCOVE_SANITIZE}>>:-s>)
set_target_properties(gateway-program PROPERTIES OUTPUT_NAME alcove-gateway)

# So is the exporter of VMs' volumes. The sanitizers could not run where it confines itself.
add_to_view(nfs nfs)
add_to_view(nfs envd/protocol.h)
file(GLOB EXPORTER_SOURCES CONFIGURE_DEPENDS nfs/*.c)
add_executable(exporter-program ${EXPORTER_SOURCES} common/base.c common/buf.c common/error.c)
target_include_directories(exporter-program PRIVATE ${VIEWS}/common ${VIEWS}/nfs)
target_compile_options(exporter-program PRIVATE ${WARNINGS} -D_FORTIFY_SOURCE=2)
target_link_libraries(exporter-program PRIVATE PkgConfig::libcrypto PkgConfig::libseccomp)
target_link_options(exporter-program PRIVATE -pie -s)
set_target_properties(exporter-program PROPERTIES OUTPUT_NAME alcove-nfs)

# So is the spawner of containers, which is static too.
set(SPAWNER_SOURCES main criu criu_files idmap init launch layers memory rootfs seccomp volumes wire)
list(TRANSFORM SPAWNER_SOURCES REPLACE .+ container/\\0.c)
add_executable(spawner-program ${SPAWNER_SOURCES} cgroup/cgroup.c common/base.c common/buf.c common/clock.c
               common/command.c common/encoding.c common/error.c common/ext4.c common/file.c common/log.c
               common/loopdev.c)
target_include_directories(spawner-program PRIVATE ${VIEWS}/common ${VIEWS}/cgroup ${VIEWS}/container)
target_compile_options(spawner-program PRIVATE ${WARNINGS} -D_FORTIFY_SOURCE=2)
target_link_libraries(spawner-program PRIVATE seccomp)
target_link_options(spawner-program PRIVATE -static-pie -s)
set_target_properties(spawner-program PROPERTIES OUTPUT_NAME alcove-spawner)

embed(container/spawner.c SPAWNER_PATH ${PROJECT_BINARY_DIR}/alcove-spawner)
add_dependencies(container spawner-program)
embed(firecracker/exports.c EXPORTER_PATH ${PROJECT_BINARY_DIR}/alcove-nfs)
add_dependencies(firecracker exporter-program)
embed(engine/build/steps.c STEPS_PATH ${PROJECT_SOURCE_DIR}/templates/steps.sh)
embed(engine/build/origin.c PROVISION_PATH ${PROJECT_SOURCE_DIR}/templates/provision.sh)
embed(engine/network.c GATEWAY_PATH ${PROJECT_BINARY_DIR}/alcove-gateway)
embed(engine/guest/envd.c ENVD_PATH ${PROJECT_BINARY_DIR}/envd)
add_dependencies(engine envd-program gateway-program)
embed(native-api/discovery.c OPENAPI_PATH ${PROJECT_SOURCE_DIR}/native-api/openapi.json)
embed(container/criu_find.c UNPACK_DEBIAN_PATH ${PROJECT_SOURCE_DIR}/scripts/unpack-debian)
embed(firecracker/kernel.c KERNEL_RECIPE_PATH ${PROJECT_SOURCE_DIR}/templates/kernel/build.sh)
embed(engine/template/template.c BASE_RECIPE_PATH ${PROJECT_SOURCE_DIR}/templates/base/build.sh)
embed_recipes(engine/template/builtin.c claude codex code-interpreter desktop)
embed_dashboard(server/dashboard.c)

add_executable(alcove server/main.c)
use_project_options(alcove)
collect_reports(alcove)
target_compile_definitions(alcove PRIVATE ALCOVE_VERSION="${PROJECT_VERSION}")
target_link_libraries(alcove PRIVATE server)
install(TARGETS alcove)

if(ALCOVE_UNIT_TESTS)
    add_subdirectory(tests/unit)
endif()
if(ALCOVE_UNIT_TESTS OR ALCOVE_FUZZ)
    add_subdirectory(tests/fuzz)
endif()

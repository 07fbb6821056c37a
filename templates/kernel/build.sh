#!/bin/sh
# Makes the guests' kernel from Debian's generic one, and installs nothing: build.sh WORK_DIR IMAGE INITRD
# IMAGE is an uncompressed ELF. INITRD is an uncompressed cpio archive, to which alcove appends envd as /init:
#     /boot/channel/*.ko    envd loads these in the order of their names, to reach the host,
#     /boot/sandbox/*.ko    and then these, unless the VM is only a probe
#     /lib/modules/RELEASE  what the kernel may ask for later,
#     /sbin/modprobe        and whom it asks
# alcove embeds this script. Any change to it makes every host build the kernel anew.
set -eu
work=$1 image=$2 initrd=$3
umask 022
export PATH=/usr/sbin:/usr/bin:/sbin:/bin LC_ALL=C

channel="virtio_mmio vmw_vsock_virtio_transport"
sandbox="virtio_blk ext4 virtio_net virtio_balloon virtio-rng"
# Patterns of file names: filesystems, devices, diagnostics for ss, and the firewall as container engines use it.
on_demand="fuse overlay squashfs binfmt_misc autofs4 nfs nfsv3 nfsv4 loop
    tun veth bridge br_netfilter dummy macvlan ipvlan vxlan wireguard sch_netem sch_tbf sch_ingress
    inet_diag tcp_diag udp_diag raw_diag unix_diag netlink_diag af_packet_diag
    nf_tables nft_* nf_conntrack_netlink nf_log_syslog nfnetlink_log iptable_* ip6table_* ipt_* ip6t_* xt_* ip_set*"

die() {
    echo "E: $*" >&2
    exit 1
}

[ "$(uname -m)" = x86_64 ] || die "this recipe is for x86-64"
for tool in apt-get:apt cpio:cpio depmod:kmod xz:xz-utils zstd:zstd; do
    command -v "${tool%:*}" >/dev/null || die "${tool%:*} is not installed: it is in Debian's package ${tool#*:}"
done

cd "$work"
cat >download <<'END'
package=$(apt-cache depends linux-image-amd64 2>/dev/null | awk '$1 == "Depends:" && $2 ~ /^linux-image-/ { print $2 }')
[ -n "$package" ] && apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$package" busybox-static
END

# A host that is not Debian has no such package, so there apt gets Debian 12's sources from mmdebstrap.
download_elsewhere() {
    # shellcheck disable=SC2016 # The hook's shell expands this.
    ! grep -qx ID=debian /etc/os-release && mmdebstrap --quiet --variant=extract --include=busybox-static \
        --extract-hook='APT_CONFIG=$MMDEBSTRAP_APT_CONFIG sh download' bookworm stock
}

echo "I: downloading Debian's kernel..." >&2
# Mirrors drop a kernel soon after its successor comes, so old lists name one that is gone.
sh download || download_elsewhere || { apt-get -qq update && sh download; } ||
    die "apt cannot download Debian's linux-image-amd64"

echo "I: unpacking" linux-image-*.deb >&2
mkdir -p debian/usr/lib debian/usr/bin
ln -s usr/lib usr/bin debian # Debian 12 and 13 disagree on where things are.
for archive in *.deb; do
    dpkg-deb --fsys-tarfile "$archive" | tar -x -C debian --keep-directory-symlink --no-same-owner \
        --exclude=drivers/gpu --exclude=drivers/media --exclude=net/ethernet --exclude=net/wireless --exclude=sound
done
release=$(ls debian/lib/modules)
packed=debian/boot/vmlinuz-$release

# number OFFSET SIZE reads a field of the header that the kernel's Documentation/arch/x86/boot.rst describes.
number() {
    od -An -j "$1" -N "$2" -t "u$2" "$packed" | tr -d ' '
}
start=$((($(number 0x1f1 1) + 1) * 512 + $(number 0x248 4)))
size=$(($(number 0x24c 4) - 4)) # The last four bytes are the unpacked size.
tail -c +$((start + 1)) "$packed" | head -c "$size" >payload
if grep -qx CONFIG_KERNEL_XZ=y "debian/boot/config-$release"; then
    xz -dc payload >"$image"
else
    zstd -qdc payload >"$image"
fi

echo "I: packing the initramfs..." >&2
depmod -b debian "$release" 2>/dev/null

# Lists the files of these modules, each after those that it needs.
closure() {
    modprobe -C /dev/null -d "$PWD/debian" -S "$release" --show-depends -a "$@" >needed
    awk '$1 == "insmod" && !seen[$2]++ { print $2 }' needed
}

# A boot should spend no time on decompression.
add_to_boot() {
    directory=root/boot/$1 order=10
    shift
    mkdir -p "$directory"
    closure "$@" >files
    while read -r file; do
        name=$(basename "$file" .xz)
        [ -n "$(find root/boot -name "??-$name")" ] || xz -dcf "$file" >"$directory/$order-$name"
        order=$((order + 1))
    done <files
}

set -f
# shellcheck disable=SC2086 # These are lists.
{
    add_to_boot channel $channel
    add_to_boot sandbox $sandbox
}

# The others stay in every guest's memory, so they are compressed. Debian 12's busybox first offers each as it is, to
# which the kernel says "Invalid ELF header magic", and then unpacks it.
modules=root/lib/modules/$release
mkdir -p "$modules" root/sbin
names=$(for pattern in $on_demand; do find debian/usr/lib/modules -name "$pattern.ko*"; done |
    sed 's,.*/,,; s,\.ko.*,,')
# shellcheck disable=SC2086
closure $names >files
while read -r file; do
    xz -dcf "$file" | xz --check=crc32 --lzma2=dict=1MiB >"$modules/$(basename "$file" .xz).xz"
done <files
for list in builtin builtin.modinfo; do
    cp "debian/lib/modules/$release/modules.$list" "$modules"
done
: >"$modules/modules.order"
depmod -b root "$release"
cp debian/bin/busybox root/sbin/modprobe

# The same packages make the same archive, and so the same digest, on every host.
find root -exec touch -d @0 {} +
(cd root && find . -mindepth 1 | sort | cpio --quiet --create --format=newc --owner=0:0 --reproducible) >"$initrd"

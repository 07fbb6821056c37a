#!/bin/sh
# Makes a built-in template from the image of "base": derive.sh WORK_DIR BASE_IMAGE NAME
# WORK_DIR has recipe.tar, whose install.sh runs inside the new root, and mirrors/, with settings for package clients.
# It receives the file "image". alcove embeds this script and runs it as root, in mount and pid namespaces of its own.
# Any change to it makes every host build these templates anew.
set -eu
work=$1 base=$2 name=$3
root=$work/root
umask 022
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin LC_ALL=C.UTF-8

echo "I: copying the template 'base'..."
mkdir "$work/base"
mount -t ext4 -o loop,ro "$base" "$work/base"
cp -a "$work/base" "$root"
umount "$work/base"
rmdir "$root/lost+found"

# All that is the host's is in mounts, and so cannot stay in the image.
mounts=
lend() {
    mounts="$1 $mounts"
    target=$root$1
    shift
    mount "$@" "$target"
}
lend_directory() {
    mkdir -m "$2" "$work/lent-${1##*/}"
    lend "$1" --bind "$work/lent-${1##*/}"
}

lent=$root/etc/alcove # The links of "base" lead here.
mkdir "$lent"
touch "$root/etc/hosts"
lend /proc -t proc -o ro proc
lend /dev -t tmpfs -o mode=755 dev
cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/fd /dev/stdin /dev/stdout /dev/stderr "$root/dev"
mkdir -m 1777 "$root/dev/shm"
lend_directory /tmp 1777
lend_directory /run 755
lend_directory /etc/alcove 755
cp -R "$work/mirrors/." "$lent"

for file in /etc/resolv.conf /etc/hosts; do
    cat "$file" >"$lent/${file##*/}" || true
    lend "$file" --bind "$lent/${file##*/}"
done
for list in debian.list debian-security.list; do
    cat "$root/etc/apt/mirrors/$list" >>"$lent/$list"
    lend "/etc/apt/mirrors/$list" --bind "$lent/$list"
done
for bundle in /etc/ssl/certs/ca-certificates.crt "${SSL_CERT_FILE:-}" "${PIP_CERT:-}" "${NODE_EXTRA_CA_CERTS:-}"; do
    [ ! -f "$bundle" ] || awk 1 "$bundle"
done >"$lent/ca-certificates.crt"
{
    apt-config dump Acquire::Check-Date Acquire::Check-Valid-Until Acquire::http::Proxy Acquire::https::Proxy
    echo 'APT::Install-Recommends "false"; Acquire::Retries "3"; Acquire::Languages "none"; quiet "1";'
    echo 'Dpkg::Use-Pty "false"; Dpkg::Options:: "--force-unsafe-io";'
} >"$lent/apt.conf"
printf '#!/bin/sh\nexit 101\n' >"$root/usr/sbin/policy-rc.d" # No package may start its daemon.
chmod +x "$root/usr/sbin/policy-rc.d"

mkdir "$root/tmp/recipe"
mkdir -m 777 "$root/tmp/home"
tar --extract --touch --file "$work/recipe.tar" --directory "$root/tmp/recipe"
# A chroot does not hold root. So recipes run nothing from PyPI or npm except through this, and only its path has
# the directory in which those install.
# shellcheck disable=SC2016 # The recipe's shell expands it.
helper='unprivileged() {
    PATH=/usr/local/bin:$PATH /usr/bin/setpriv --reuid=user --regid=user --clear-groups --no-new-privs -- "$@"
}'
bundle=/etc/alcove/ca-certificates.crt
env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin LC_ALL=C.UTF-8 HOME=/tmp/home DEBIAN_FRONTEND=noninteractive \
    http_proxy="${http_proxy:-${HTTP_PROXY:-}}" https_proxy="${https_proxy:-${HTTPS_PROXY:-}}" \
    no_proxy="${no_proxy:-${NO_PROXY:-}}" SSL_CERT_FILE=$bundle PIP_CERT=$bundle NODE_EXTRA_CA_CERTS=$bundle \
    PIP_CONFIG_FILE=/etc/alcove/pip.conf PIP_NO_CACHE_DIR=1 PIP_PROGRESS_BAR=off PIP_ROOT_USER_ACTION=ignore \
    PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_DEFAULT_TIMEOUT=120 \
    NPM_CONFIG_GLOBALCONFIG=/etc/alcove/npmrc NPM_CONFIG_AUDIT=false NPM_CONFIG_FUND=false \
    chroot "$root" sh -euc "$helper; cd /tmp/recipe && . ./install.sh"

for target in $mounts; do
    umount --lazy "$root$target"
done
rmdir "$lent"
rm -f "$root/etc/hosts" "$root/usr/sbin/policy-rc.d" "$root/var/lib/dbus/machine-id" "$root"/var/cache/apt/*.bin
: >"$root/etc/machine-id"
find "$root/var/lib/apt/lists" "$root/var/cache/apt/archives" "$root/var/log/apt" ! -type d -delete
find "$root/usr/local" ! -type l ! -perm -666 -exec chmod a+rwX {} + # As in "base", anyone may install there.
printf 'ENV_ID=%s\nTEMPLATE_ID=%s\nBUILD_ID=%s\n' "$name" "$name" "$(cat /proc/sys/kernel/random/uuid)" >"$root/.e2b"

echo "I: packing the image..."
mebibytes=$(du -sxm "$root" | cut -f1)
inodes=$(find "$root" -xdev | wc -l)
mkfs.ext4 -q -b 4096 -m 0 -N $((inodes * 5 / 4)) -O ^has_journal -d "$root" "$work/image" \
    $((mebibytes * 9 / 8 + 64))M >/dev/null

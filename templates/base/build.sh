#!/bin/sh
# Makes the template "base" from Debian 13: build.sh WORK_DIR IMAGE
# alcove embeds this script and runs it as root, in mount and pid namespaces of its own. Any change to it makes every
# host build the template anew.
set -eu
root=$1/root
image=$2
umask 022
export PATH=/usr/sbin:/usr/bin:/sbin:/bin LC_ALL=C.UTF-8

# What E2B puts in every template, then the languages of its "base", then what agents reach for.
packages="systemd openssh-server sudo chrony socat curl ca-certificates fuse3 iptables nftables git nfs-common less
    iputils-ping jq iproute2
    build-essential pkgconf python3 python3-dev python3-venv nodejs npm yarnpkg gh
    procps psmisc libcap2-bin wget file zip unzip xz-utils bzip2 nano netbase tzdata"

mmdebstrap --mode=root --variant=minbase --include="$(printf %s "$packages" | tr -s ' \n' ,)" \
    --dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/locale/*/LC_MESSAGES/*' \
    --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-include=/usr/share/doc/*/copyright' \
    trixie "$root"

echo "I: setting up the user and the languages..." >&2
env -i PATH="$PATH" LC_ALL=C.UTF-8 chroot "$root" sh -eu <<'END'
useradd --create-home --shell /bin/bash --groups sudo user
echo 'user ALL=(ALL:ALL) NOPASSWD: ALL' >/etc/sudoers.d/user
chmod 440 /etc/sudoers.d/user

# /usr/local is a virtual environment, so pip installs there for everyone and never fights with apt.
python3 -m venv --system-site-packages /usr/local
rm /usr/local/bin/activate* /usr/local/bin/Activate.ps1 /usr/local/.gitignore /usr/lib/python3*/EXTERNALLY-MANAGED
ln -s /usr/bin/yarnpkg /usr/local/bin/yarn
setcap cap_net_raw=ep /usr/bin/ping
# Commands run in a login shell, which would throw away the PATH that a client gave them.
sed -i 's/^\( *\)PATH="\(.*\)"$/\1PATH="${PATH:-\2}"/' /etc/profile
mkdir /code
chmod -R 777 /usr/local /code

# Nothing of the building host, and no key that all sandboxes would share.
rm -f /etc/ssh/ssh_host_* /etc/hostname /etc/resolv.conf /var/lib/dbus/machine-id
: >/etc/machine-id
: >/etc/resolv.conf
printf '127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n' >/etc/hosts
printf 'ENV_ID=base\nTEMPLATE_ID=base\nBUILD_ID=%s\n' "$(python3 -c 'import uuid; print(uuid.uuid4())')" >/.e2b
END

echo "I: packing the image..." >&2
mebibytes=$(du -sxm "$root" | cut -f1)
inodes=$(find "$root" -xdev | wc -l)
mkfs.ext4 -q -b 4096 -m 0 -N $((inodes * 5 / 4)) -O ^has_journal -d "$root" "$image" $((mebibytes * 9 / 8 + 64))M >/dev/null

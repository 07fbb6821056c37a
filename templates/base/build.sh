#!/bin/sh
# Makes the template "base" from Debian 13: build.sh WORK_DIR IMAGE REGISTRIES RESOLVER
# REGISTRIES receives the URLs that the image's package clients go to, one on each line.
# alcove embeds this script and runs it as root, in mount and pid namespaces of its own. Any change to it makes every
# host build the template anew.
set -eu
root=$1/root
image=$2 registries=$3 resolver=$4
umask 022
export PATH=/usr/sbin:/usr/bin:/sbin:/bin LC_ALL=C.UTF-8

# What E2B puts in every template, then the languages of its "base", then what agents reach for.
packages="systemd openssh-server sudo chrony socat curl ca-certificates fuse3 iptables nftables git nfs-common less
    iputils-ping jq iproute2
    build-essential pkgconf python3 python3-dev python3-venv nodejs npm yarnpkg gh
    procps psmisc libcap2-bin wget file zip unzip xz-utils bzip2 nano netbase tzdata"

# The build uses the host's own mirrors if they have this suite. The image keeps the stock sources all the same.
cat >"$1/use-host-mirrors" <<'END'
mirror() {
    apt-get indextargets --format '$(REPO_URI)' "Label: $1" 'Identifier: Packages' | sed -n 1p
}
sources=$1/etc/apt/sources.list stock=$1/../stock.list
cp "$sources" "$stock"
awk -v main="$(mirror Debian)" -v security="$(mirror Debian-Security)" \
    '{ own = $(NF - 1) ~ /-security$/ ? security : main; if (own) $(NF - 2) = own; print }' "$stock" >"$sources"
APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get -qq --error-on=any update >/dev/null 2>&1 || cp "$stock" "$sources"
END

# shellcheck disable=SC2016 # The hook's shell expands this.
mmdebstrap --mode=root --variant=minbase --include="$(printf %s "$packages" | tr -s ' \n' ,)" \
    --setup-hook='sh -eu "$1/../use-host-mirrors" "$1"' \
    --dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/locale/*/LC_MESSAGES/*' \
    --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-include=/usr/share/doc/*/copyright' \
    trixie "$root"
mv "$1/stock.list" "$root/etc/apt/sources.list"

in_image() {
    env -i PATH="$PATH" LC_ALL=C.UTF-8 HOME=/tmp/home chroot "$root" sh -eus "$@"
}

echo "I: setting up the user and the languages..." >&2
in_image <<'END'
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
rm -f /etc/ssh/ssh_host_* /etc/hostname /etc/hosts /etc/resolv.conf /var/lib/dbus/machine-id
: >/etc/machine-id
printf 'ENV_ID=base\nTEMPLATE_ID=base\nBUILD_ID=%s\n' "$(python3 -c 'import uuid; print(uuid.uuid4())')" >/.e2b
END

echo "I: asking the package clients for their registries..." >&2
in_image >"$registries" <<'END'
PATH=/usr/local/bin:$PATH
awk '{ print $(NF - 2) }' /etc/apt/sources.list | uniq
python3 -c 'from pip._internal.models.index import PyPI
print(PyPI.url, "https://" + PyPI.file_storage_domain, sep="\n")'
npm config get registry </dev/null
yarn config get npmRegistryServer </dev/null
find /tmp -mindepth 1 -delete
END

# Every start pays for each directory of the image that it writes to, and waits for the disk if it replaces a file.
# So what engine/provision gives to all guests is here already, or is a link to /etc/alcove, which envd fills.
echo "I: preparing for the network..." >&2
in_image "$resolver" <<'END'
echo "nameserver $1" >/etc/resolv.conf
echo 'Defaults env_keep += "SSL_CERT_FILE REQUESTS_CA_BUNDLE NODE_EXTRA_CA_CERTS"' >/etc/sudoers.d/alcove
chmod 440 /etc/sudoers.d/alcove

mkdir /usr/share/alcove
mv /etc/ssl/certs/ca-certificates.crt /usr/share/alcove/stock-authorities.crt
ln -s /etc/alcove/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
ln -s /etc/alcove/authorities.crt /usr/local/share/ca-certificates/alcove.crt
ln -s /etc/alcove/apt.conf /etc/apt/apt.conf.d/50alcove
for browser in chromium opt/chrome opt/chrome_for_testing; do
    mkdir -p "/etc/$browser/policies/managed"
    ln -s /etc/alcove/chromium.json "/etc/$browser/policies/managed/alcove.json"
done

# With its URLs in lists, apt takes another mirror as one more line.
mkdir /etc/apt/mirrors
awk '{
    list = "/etc/apt/mirrors/debian" ($(NF - 1) ~ /-security$/ ? "-security" : "") ".list"
    if (!seen[list]++) print $(NF - 2) >list
    $(NF - 2) = "mirror+file:" list
    print
}' /etc/apt/sources.list >/etc/apt/sources.new
mv /etc/apt/sources.new /etc/apt/sources.list
END

echo "I: packing the image..." >&2
mebibytes=$(du -sxm "$root" | cut -f1)
inodes=$(find "$root" -xdev | wc -l)
mkfs.ext4 -q -b 4096 -m 0 -N $((inodes * 5 / 4)) -O ^has_journal -d "$root" "$image" $((mebibytes * 9 / 8 + 64))M >/dev/null

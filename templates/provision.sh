#!/bin/sh
# Gives a pulled image the tools and the user that E2B's templates have. The builder runs it as root inside a sandbox,
# where envd has already written the files of engine/provision. If nothing is missing, it needs no network.
set -eu
umask 022
export PATH="/usr/sbin:/usr/bin:/sbin:/bin${PATH:+:$PATH}" LC_ALL=C

# A program or file that shows a tool to be there; then its package for apt, for apk and for dnf, or "-" for none.
tools='
bash                    bash             bash             bash
tar                     tar              tar              tar
sudo                    sudo             sudo             sudo
useradd                 passwd           shadow           shadow-utils
gzip                    gzip             gzip             gzip
find                    findutils        findutils        findutils
pgrep                   procps           procps           procps-ng
update-ca-certificates  ca-certificates  ca-certificates  -
update-ca-trust         -                -                ca-certificates
/lib/systemd/systemd    systemd          -                systemd
sshd                    openssh-server   openssh-server   openssh-server
chronyd                 chrony           chrony           chrony
socat                   socat            socat            socat
curl                    curl             curl             curl
fusermount3             fuse3            fuse3            fuse3
iptables                iptables         iptables         iptables
nft                     nftables         nftables         nftables
git                     git              git              git
mount.nfs               nfs-common       nfs-utils        nfs-utils
less                    less             less             less
ping                    iputils-ping     iputils          iputils
jq                      jq               jq               jq
ss                      iproute2         iproute2         iproute
'
essential='bash tar sudo'
bundle=/etc/ssl/certs/ca-certificates.crt

have() {
    case $1 in
    /*) [ -e "$1" ] ;;
    # BusyBox's lacks options that COPY needs.
    tar) tar --version 2>/dev/null | grep -q GNU ;;
    *) command -v "$1" >/dev/null ;;
    esac
}

missing_packages() {
    printf %s "$tools" | while read -r sign apt apk dnf; do
        case $manager in
        apt-get) package=$apt ;;
        apk) package=$apk ;;
        *) package=$dnf ;;
        esac
        [ -z "$sign" ] || [ "$package" = - ] || have "$sign" || printf '%s ' "$package"
    done
}

# One package that a release lacks would fail them all.
together_or_each() {
    installer=$1
    shift
    "$installer" "$@" && return
    for package; do
        "$installer" "$package" || echo "Going on without $package"
    done
}

apt_add() {
    # envd's files stay, and nothing asks about them.
    DEBIAN_FRONTEND=noninteractive apt-get -qq -y --no-install-recommends -o Dpkg::Use-Pty=0 \
        -o Dpkg::Options::=--force-confold -o Dpkg::Options::=--force-unsafe-io install "$@"
}

install_with_apt() {
    # Until ca-certificates is installed, apt may not look at the bundle that envd has begun.
    echo "Acquire::https::CaInfo \"$bundle\";" >/etc/apt/apt.conf.d/49alcove-provision
    policy=/usr/sbin/policy-rc.d
    [ ! -e $policy ] || mv $policy $policy.image
    printf '#!/bin/sh\nexit 101\n' >$policy
    chmod 755 $policy

    apt-get -qq update || true
    together_or_each apt_add "$@"
    apt-get clean

    rm $policy /etc/apt/apt.conf.d/49alcove-provision
    [ ! -e $policy.image ] || mv $policy.image $policy
}

apk_add() { apk add --quiet --no-cache "$@"; }

dnf_add() {
    case $manager in
    microdnf) microdnf -y --setopt=install_weak_deps=0 install "$@" ;;
    *) "$manager" -q -y --setopt=install_weak_deps=0 install "$@" ;;
    esac
}

install_packages() {
    echo "Installing $*"
    had_sshd=$(command -v sshd || true) had_id=$(cat /etc/machine-id 2>/dev/null || true)
    case $manager in
    apt-get) install_with_apt "$@" ;;
    apk) together_or_each apk_add "$@" ;;
    *) together_or_each dnf_add "$@" && { "$manager" clean all >/dev/null || true; } ;;
    esac
    # No key or id that all sandboxes would share.
    [ -n "$had_sshd" ] || rm -f /etc/ssh/ssh_host_*
    [ -n "$had_id" ] || [ ! -s /etc/machine-id ] || : >/etc/machine-id
}

make_user() {
    if ! id user >/dev/null 2>&1; then
        if have useradd; then
            # An image may have the group without the user.
            if grep -q '^user:' /etc/group; then set -- -g user; else set -- -U; fi
            useradd -m -d /home/user -s "$bash" "$@" user
        else
            adduser -D -h /home/user -s "$bash" user
        fi
    elif ! grep -q '^user:.*:/home/user:[^:]*/bash$' /etc/passwd; then
        sed -i "s|^\(user:.*\):[^:]*:[^:]*\$|\1:/home/user:$bash|" /etc/passwd
    fi
    mkdir -p /home/user
    chown "user:$(id -g user)" /home/user
    ! grep -q '^sudo:' /etc/group || ! have usermod || usermod -a -G sudo user
}

grant_sudo() {
    mkdir -p /etc/sudoers.d
    echo 'user ALL=(ALL:ALL) NOPASSWD: ALL' >/etc/sudoers.d/user
    chmod 440 /etc/sudoers.d/user
    grep -qs '^[#@]includedir  */etc/sudoers.d' /etc/sudoers || echo '#includedir /etc/sudoers.d' >>/etc/sudoers
}

# Commands run in a login shell. Debian's and Alpine's profiles would throw away the PATH that they were given.
keep_path() {
    [ -f /etc/profile ] || return 0
    # shellcheck disable=SC2016 # The login shell expands this.
    sed -i 's|^\([[:space:]]*\(export \)\{0,1\}\)PATH="\{0,1\}\(/[^"$; ]*\)"\{0,1\}$|\1PATH="${PATH:-\3}"|' /etc/profile
}

# A new bundle is made from the anchors, among which envd has put its own. This is for an image that ignores those.
keep_trust() {
    [ -s /etc/alcove/authorities.crt ] || return 0
    sample=$(sed -n '/BEGIN CERTIFICATE/{n;p;q;}' /etc/alcove/authorities.crt)
    grep -qsF "$sample" $bundle || cat /etc/alcove/authorities.crt >>$bundle
}

for manager in apt-get apk dnf microdnf yum none; do
    ! have $manager || break
done
packages=$(missing_packages)
# shellcheck disable=SC2086 # They are several words.
[ -z "$packages" ] || [ "$manager" = none ] || install_packages $packages </dev/null

for tool in $essential; do
    have "$tool" && continue
    if [ "$manager" != none ]; then
        echo "The image lacks $tool, and $manager could not install it" >&2
        exit 1
    fi
    echo "The image lacks $tool, and has none of apt-get, apk, dnf and yum to install it with" >&2
    [ "$tool" != bash ] || exit 1
done

bash=/bin/bash
[ -x $bash ] || ln -s "$(command -v bash)" $bash
make_user
grant_sudo
keep_path
[ -z "$packages" ] || keep_trust

# A change of mode copies the whole file to the sandbox's own disk, so files that need none are left alone.
mkdir -p /usr/local /code
find /usr/local /code -type d ! -perm 777 -exec chmod 777 {} +

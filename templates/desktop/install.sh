# shellcheck shell=sh
# The template "desktop". ../derive.sh runs this. E2B's SDK starts the X server, XFCE and VNC itself, by commands.
echo "I: installing the desktop..."
apt-get update
apt-get install --yes xvfb xauth x11-utils x11-xserver-utils xdotool scrot xclip x11vnc novnc net-tools \
    xfce4 xfce4-terminal mousepad dbus-x11 xdg-utils libgtk-3-bin adwaita-icon-theme librsvg2-common \
    chromium fonts-dejavu-core fonts-liberation fonts-noto-color-emoji
ln -s /usr/share/novnc /opt/noVNC

install -m 644 chromium-flags /etc/chromium.d/alcove
# Programs that were written for E2B's desktop ask for Chrome.
ln -s /usr/bin/chromium /usr/local/bin/google-chrome
sed '/^\[Desktop Entry\]$/a NoDisplay=true' /usr/share/applications/chromium.desktop \
    >/usr/share/applications/google-chrome.desktop
{
    echo '[Default Applications]'
    printf '%s=chromium.desktop\n' x-scheme-handler/http x-scheme-handler/https text/html application/pdf image/png \
        image/jpeg
    echo 'text/plain=org.xfce.mousepad.desktop'
} >/etc/xdg/mimeapps.list
sed -i 's/^WebBrowser=.*/WebBrowser=chromium/' /etc/xdg/xfce4/helpers.rc

# shellcheck shell=sh
# The template "code-interpreter-v1". ../derive.sh runs this.
home=/opt/code-interpreter

echo "I: installing R and Java..."
mkdir -p /usr/share/man/man1 # Java's packages insist on links in it.
apt-get update
apt-get install --yes r-base-core r-recommended r-cran-irkernel default-jdk-headless fonts-noto-cjk

echo "I: installing Python's libraries..."
unprivileged pip install --only-binary :all: --requirement requirements.txt

echo "I: installing the service..."
mkdir $home
cp -R interpreter kernels $home
install -m 755 start $home
chown -R user $home
# It has an environment of its own, so that nothing that a user installs can break it.
unprivileged /usr/bin/python3 -m venv --without-pip $home/venv
unprivileged pip --python $home/venv/bin/python install --only-binary :all: 'jupyter_client==8.*' 'tornado==6.*'
unprivileged npm install --prefix $home/kernels --ignore-scripts typescript@5 zeromq@6
unprivileged $home/venv/bin/python -m compileall -q $home/interpreter $home/kernels/*.py
unprivileged python3 -c 'import matplotlib.pyplot' # Its first import lists the fonts, which takes seconds.

chown -Rh root: $home
mkdir -p /root/.cache /root/.config/matplotlib /root/.jupyter
cp -R "$HOME/.cache/matplotlib" /root/.cache
echo 'font.family: sans-serif, Noto Sans CJK JP' >/root/.config/matplotlib/matplotlibrc
# Templates that were written for E2B's image name this as their start command.
ln -s $home/start /root/.jupyter/start-up.sh

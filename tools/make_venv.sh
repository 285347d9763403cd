#!/usr/bin/env bash
# Usage: make_venv.sh PYTHON FOLDER sourced|kilted|jazzy [PINS]. The Makefile runs this from the top of the repository.
set -euo pipefail
python=$1 venv=$2 ros=$3 pins=${4:-}

fail() { echo "error: $*" >&2; exit 2; }

system_packages() {
    command -v apt-get >/dev/null || fail "install your system's equivalents of: $*"
    echo "Installing system packages: $*"
    local as_root=()
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    { "${as_root[@]}" apt-get update -qq &&
        "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@" >/dev/null
    } || fail "run this as root, and try again: apt-get install $*"
}

pip_install() {
    "$venv/bin/python" -m pip install -q --disable-pip-version-check -c "$venv/constraints.txt" "$@"
}

"$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' || fail "Python 3.10 or later is needed; try make PYTHON=python3.12"
venv_options=()
case $ros in
    sourced)
        "$python" -c 'import rclpy' || fail "$python cannot import the sourced rclpy; try make PYTHON=/usr/bin/python3"
        # The distribution's messages are compiled against its NumPy.
        numpy="numpy==$("$python" -c 'import numpy; print(numpy.__version__)')"
        venv_options=(--system-site-packages) ;;
    kilted) numpy='numpy>=2' rclpy=9.1.2 messages=5.5.1 ;;
    jazzy) numpy='numpy==1.26.*' rclpy=7.1.6 messages=5.3.6 ;;
    *) fail "there are no wheels for $ros; set WHEELS to kilted or jazzy" ;;
esac

echo "Setting up $venv, once; this takes a few minutes"
"$python" -c 'import ensurepip' 2>/dev/null || system_packages python3-venv
"$python" -m venv "${venv_options[@]}" "$venv"
if [ -n "$pins" ]; then cat "$pins"; else echo "$numpy"; fi > "$venv/constraints.txt"
touch "$venv/COLCON_IGNORE"
pip_install -e '.[tools,las,e57,test]'

"$venv/bin/python" -c 'import open3d' 2>/dev/null ||
    system_packages libegl1 libgl1 libgomp1 libx11-6 libudev1 libusb-1.0-0 libidn2-0
"$venv/bin/python" -c 'import open3d'

[ "$ros" != sourced ] || exit 0
if [ "$(uname -sm)" != "Linux x86_64" ]; then
    echo "The ROS 2 wheels are for x86-64 Linux only: source a distribution to use demo, node and play" >&2
    exit 0
fi
pip_install "ros-rclpy[fastrtps]==$rclpy" ros-{sensor-msgs,nav-msgs,diagnostic-msgs,std-srvs,visualization-msgs}=="$messages"
if ! "$venv/bin/python" -c 'import tf2_msgs.msg, bond.msg' 2>/dev/null; then
    headers=$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')
    { command -v g++ >/dev/null && [ -f "$headers/Python.h" ]; } || system_packages g++ python3-dev
    copy=$(mktemp -d)
    trap 'rm -rf "$copy"' EXIT
    cp -r tools/wheel_messages/. "$copy"
    [ "$ros" = kilted ] || mv "$copy/pyproject.$ros.toml" "$copy/pyproject.toml"
    pip_install "$copy"
fi

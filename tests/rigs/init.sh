#!/bin/busybox sh
# shellcheck shell=dash
# A guest's first process: runs /rig.sh, says whether it passed and powers off.

/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t cgroup2 cgroup2 /sys/fs/cgroup
export PATH=/bin LD_LIBRARY_PATH=/lib
export OMP_WAIT_POLICY=passive # The emulated CPUs take turns on the real ones.

cd /rigs && sh -eu /rig.sh && echo "RIG PASSED"
sleep 1 # Lets the serial port drain.
poweroff -f

#!/busybox sh
# The guest's first process: mounts the host's root read-only, runs /job there, and powers off.
# If a step fails it exits, and the kernel panics.
set -e

/busybox mkdir -p /bin /host /scratch /proc "/lib/modules/$(/busybox uname -r)"
/busybox mount -t proc proc /proc
/busybox --install -s /bin
export PATH=/bin

mv /modules/* /lib/modules/*/
find /lib/modules -name '*.xz' -exec unxz {} +
depmod
# Each kernel has some of these built in.
for module in virtio_pci 9pnet_virtio 9p; do modprobe -q $module || true; done
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /host

[ "$(cat /system)" = / ] || mount --bind "/host$(cat /system)/usr" /host/usr
mount -t tmpfs tmpfs /scratch
while read -r entry; do
    mkdir "/scratch/$entry"
    mount --bind "/host/tmp/$entry" "/scratch/$entry"
done </keep
mount --move /scratch /host/tmp
mount -t proc proc /host/proc
mount -t sysfs sysfs /host/sys
mount -t cgroup2 cgroup2 /host/sys/fs/cgroup
mount -t devtmpfs devtmpfs /host/dev
mkdir /host/dev/pts /host/dev/shm
mount -t devpts devpts /host/dev/pts
mount -t tmpfs tmpfs /host/dev/shm
mount -t tmpfs tmpfs /host/run
ln -s /proc/self/fd /host/dev/fd
ln -s fd/0 /host/dev/stdin
ln -s fd/1 /host/dev/stdout
ln -s fd/2 /host/dev/stderr
ip link set lo up
mkdir /host/run/home
cp /busybox /job /host/run

export HOME=/run/home LANG=C.UTF-8 PTRACE_LIVE_GUEST=1 PYTHONDONTWRITEBYTECODE=1 COLUMNS=100
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
exec /busybox switch_root /host /run/busybox sh -c '
    /run/busybox uname -srm
    # While a task has an event, others come and go without patching the scheduler: see guest.rs.
    perf stat -e task-clock sleep 1d >/dev/null 2>&1 &
    /bin/sh /run/job </dev/null
    printf "\nguest verdict: %s\n" $?
    # Setting a terminal waits until its output has been sent.
    /run/busybox stty sane
    /run/busybox poweroff -f'

#!/usr/bin/env bash
# shutdown.sh NAME UID boots a small system under systemd, in namespaces of its own, and shuts it down while a service and
# two of UID's sessions use root's mounts. It runs in the lab, beside ./rdmafs, and prints what the units said and what
# reached the directory NAME of the export.
set -euo pipefail
N=$1 uid=$2
self=$(realpath "$0") top=$(dirname "$(realpath "$0")")
cd "$top"
source=127.0.0.1:/export/$N options=vers=4.2,proto=tcp,loglevel=warn

outside() {
  mkdir "/srv/export/$N" cgroups
  mount -t cgroup2 none cgroups
  mkdir "cgroups/$N"
  (echo $BASHPID >"cgroups/$N/cgroup.procs" && exec timeout -s KILL 400 unshare --pid --kill-child --mount-proc --cgroup bash "$self" "$N" "$uid" boot) || cat log
  find "cgroups/$N" -depth -type d -delete
  grep -i 'ordering cycle' log || true
  cat said
  cd "/srv/export/$N" && grep -H '' -- * | sed 's/:/: /'
}

# service NAME ORDER LINE... writes a unit that the boot starts.
service() {
  printf '%s\n' '[Unit]' "$2" '[Service]' "StandardOutput=append:$top/said" TimeoutSec=300 "${@:3}" >"units/$1.service"
  ln -s "../$1.service" units/default.target.wants/
}

boot() {
  mkdir -p units/default.target.wants generators sbin fstab-mount hand-mount
  # Of the machine's own units, only those that order a shutdown are taken.
  cp /lib/systemd/system/{{exit,final,shutdown,umount,network,network-online,remote-fs,remote-fs-pre,local-fs}.target,systemd-exit.service,dbus.{socket,service}} units
  for target in default basic sysinit; do printf '[Unit]\nWants=local-fs.target\nAfter=local-fs.target\nConflicts=shutdown.target\n' >units/$target.target; done
  ln -s ../remote-fs.target ../dbus.service units/default.target.wants/
  service network $'Wants=network.target\nBefore=network.target' RemainAfterExit=yes "ExecStop=bash $self $N $uid network_stops"
  service systemd-user-sessions 'After=remote-fs.target network.target' RemainAfterExit=yes ExecStop=true
  service root 'After=systemd-user-sessions.service dbus.service' "ExecStart=bash $self $N $uid administer" "ExecStopPost=systemctl --no-block start exit.target"
  cp /lib/systemd/system-generators/systemd-fstab-generator generators
  ln -s "$top/rdmafs" sbin/mount.rdmafs
  echo "$source $top/fstab-mount rdmafs noauto,_netdev,$options 0 0" >fstab
  touch log said /etc/fstab

  mount --bind fstab /etc/fstab
  mount --bind units /lib/systemd/system
  mount --bind generators /lib/systemd/system-generators
  mount -t overlay none /usr/sbin -o lowerdir=sbin:/usr/sbin
  for dir in /run /etc/systemd; do mount -t tmpfs none $dir; done
  mount -t cgroup2 none /sys/fs/cgroup
  mount --bind log /dev/console
  container=lab exec /lib/systemd/systemd --log-target=console --show-status=no
}

# session COMMAND... runs a command in a unit like the one that logind makes for a login. Root's is ordered after nothing.
session() {
  local order=(-p After=systemd-user-sessions.service)
  ((uid)) || order=()
  systemd-run --quiet --scope --slice "user-$uid" "${order[@]}" -p TimeoutStopSec=300 "$@" 2>&1
}

administer() {
  # A target that never finishes starting must not hold a mount up.
  systemd-run --quiet --no-block --unit slow -p Type=oneshot -p Wants=remote-fs-pre.target -p Before=remote-fs-pre.target sleep infinity
  session ./rdmafs mount "$source" hand-mount -o "$options,auto_unmount"
  systemctl stop slow
  session mount "$top/fstab-mount"
  session bash "$self" "$N" "$uid" save fstab-mount/session-fstab &
  session bash "$self" "$N" "$uid" save hand-mount/session-by-hand &
  # This one takes longest, and is ordered only against its mount.
  systemd-run --quiet -p RequiresMountsFor="$top/fstab-mount" -p KillMode=mixed -p TimeoutStopSec=300 bash "$self" "$N" "$uid" save fstab-mount/service 6
  until [[ -e session-fstab.ready && -e session-by-hand.ready && -e service.ready ]]; do sleep 0.2; done
}

# save FILE [SECONDS] is a program that is slow to save its work when it is told to end.
save() {
  trap 'ending=yes' TERM
  echo begun >"$1"
  : >"${1##*/}.ready"
  until [[ -v ending ]]; do sleep 0.2 || true; done 2>/dev/null
  trap '' TERM # systemd goes on to signal any new process that it sees.
  sleep "${2:-2}"
  echo saved >>"$1"
}

network_stops() { echo "daemons left when the network stops: $(pgrep -cx rdmafs)"; }

"${3:-outside}" "${@:4}"

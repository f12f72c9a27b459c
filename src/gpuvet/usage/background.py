"""Telling a logger or a heartbeat, which goes on in a deadlock, from the job's own work.

The work is led by the main threads of the job's ranks. While those stand still, other threads and
processes may do a little. One that loads, saves or compiles for them does more than that.
"""

from collections.abc import Set
from typing import NamedTuple

from gpuvet.model.units import KIB
from gpuvet.system import procfs
from gpuvet.usage.host_load import STRAY_FAULTS_PER_SECOND, HostLoad, is_idle

_LONGEST_SAVING_SECONDS = 30
_TRAFFIC_DELAY_SECONDS = 5  # The network's use is not read in every row, and so may show late.


class Activity(NamedTuple):
    cpu_seconds: float = 0
    read_bytes: float = 0
    disk_read_bytes: float = 0
    written_bytes: float = 0
    network_seconds: float = 0


# A monitor reads much of /proc for each line that it writes.
_ALLOWED_EACH_SECOND = Activity(
    cpu_seconds=0.1,
    read_bytes=256 * KIB,
    disk_read_bytes=16 * KIB,
    written_bytes=8 * KIB,
    network_seconds=0.25,
)


class Allowance:
    """What the background may do. It is saved up during a stall, since loggers work in bursts."""

    def __init__(self) -> None:
        self._left = Activity()

    def covers(self, used: Activity, seconds: float) -> bool:
        """Take in a row. After one that is not covered, make a new allowance."""
        left = [
            min(saved + rate * seconds, rate * _LONGEST_SAVING_SECONDS) - spent
            for saved, rate, spent in zip(self._left, _ALLOWED_EACH_SECOND, used, strict=True)
        ]
        self._left = Activity(*left)
        return min(left) >= 0


def activity_of(load: HostLoad, waiting: Set[int], seconds: float) -> Activity:
    """All that was done in a row, but for the CPU time of those that were idle or `waiting`."""
    at_work = load.computing - waiting
    cpu_seconds = sum(load.cpu_seconds[pid] for pid in at_work) + load.unseen_cpu_seconds
    if at_work & load.queuing:  # It would have filled a core, had it been given one.
        cpu_seconds = max(cpu_seconds, seconds)
    return Activity(
        cpu_seconds=cpu_seconds,
        read_bytes=load.moved.read,
        disk_read_bytes=load.moved.read_from_disk,
        written_bytes=load.moved.written,
        network_seconds=seconds if load.uses_network else 0,
    )


class _MainThread(NamedTuple):
    stat: procfs.Stat
    transfers: procfs.Transfers
    times_slept: int | None


class MainThreads:
    """The latest reading of the main thread of each of some processes."""

    def __init__(self) -> None:
        self._threads: dict[int, _MainThread] = {}
        self._seconds_since_waking = 0.0

    def have_stood_still(
        self, pids: Set[int], spinning: Set[int], seconds: float, *, job_uses_network: bool
    ) -> bool:
        """Whether there are any, and none has done anything since the last call but spin."""
        before = self._threads
        self._threads = {pid: thread for pid in pids if (thread := _read_main_thread(pid))}
        if not pids or not before.keys() == self._threads.keys() == pids:
            self._seconds_since_waking = 0.0
            return False
        self._seconds_since_waking += seconds
        if any(self._threads[pid].times_slept != before[pid].times_slept for pid in pids):
            self._seconds_since_waking = 0.0
        # The kernel counts no thread's `send` or `recv`, so any that woke may have called them.
        if job_uses_network and self._seconds_since_waking < _TRAFFIC_DELAY_SECONDS:
            return False
        for pid, (stat, transfers, _) in self._threads.items():
            old = before[pid]
            computed = not is_idle(stat.cpu_seconds - old.stat.cpu_seconds, seconds)
            allocated = stat.faults - old.stat.faults > STRAY_FAULTS_PER_SECOND * seconds
            if transfers != old.transfers or allocated or (computed and pid not in spinning):
                return False
        return True


def _read_main_thread(pid: int) -> _MainThread | None:
    stat = procfs.thread_stat(pid, pid)
    transfers = procfs.transfers(pid, pid)
    if not (stat and transfers):
        return None
    return _MainThread(stat, transfers, procfs.times_slept(pid, pid))

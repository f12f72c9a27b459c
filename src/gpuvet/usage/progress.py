"""For how long a job's part on this node has made no progress, row by row."""

from collections import defaultdict
from collections.abc import Set

from gpuvet.monitor.processes.spinning import SpinFinder, Spinner
from gpuvet.usage.background import Allowance, MainThreads, activity_of
from gpuvet.usage.host_load import HostLoad, is_idle
from gpuvet.usage.stillness import GpuWork, Stillness, is_still


class ProgressWatch:
    """The costlier readings are taken only while the cheaper ones show no work."""

    def __init__(self) -> None:
        self.stillness = Stillness()
        self.spins = SpinFinder()
        self._main_threads = MainThreads()
        self._allowance = Allowance()

    def update(
        self,
        load: HostLoad,
        seconds: float,
        *,
        gpus: Set[GpuWork],
        on_spinning_gpus: Set[int],
        leaders: Set[int],
    ) -> None:
        """`leaders` are the processes whose main threads lead the work, if that is known."""
        if GpuWork.WORKING in gpus or load.is_opaque or (load.progressed and not leaders):
            self.note_progress()
            return
        spinners = self.spins.read(load.computing - on_spinning_gpus)
        waiting = on_spinning_gpus | _only_spinning(spinners, load, seconds)
        spinning_threads = on_spinning_gpus | {spinner.thread for spinner in spinners}
        leaders_wait = self._main_threads.have_stood_still(
            leaders, spinning_threads, seconds, job_uses_network=load.uses_network
        )
        is_little = self._allowance.covers(activity_of(load, waiting, seconds), seconds)
        is_silent = is_still(load, gpus, waiting)
        if not is_silent and not (leaders_wait and is_little):
            self._begin_anew()
            return
        self.stillness = self.stillness.followed_by(
            Stillness(
                seconds=seconds,
                gpus_spinning=GpuWork.SPINNING in gpus,
                cpus_spinning=bool(spinners),
                background_went_on=not is_silent,
            )
        )

    def note_progress(self) -> None:
        """Take in a row that is known to be no part of a stall."""
        self._main_threads = MainThreads()
        self._begin_anew()

    def _begin_anew(self) -> None:
        self.stillness = Stillness()
        self._allowance = Allowance()
        self.spins.rest()


def _only_spinning(spinners: list[Spinner], load: HostLoad, seconds: float) -> set[int]:
    """The processes whose other threads were idle."""
    spun: defaultdict[int, float] = defaultdict(float)
    for spinner in spinners:
        spun[spinner.pid] += spinner.cpu_seconds
    return {pid for pid in spun if is_idle(load.cpu_seconds.get(pid, 0) - spun[pid], seconds)}

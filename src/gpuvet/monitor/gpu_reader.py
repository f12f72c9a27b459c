"""Everything about one GPU, each reading as often as it is worth its cost."""

import time
from collections import deque
from functools import partial

from msgspec.structs import replace

from gpuvet.model.gpu import ErrorCounters, GpuInfo, GpuState, pcie_bytes_per_second
from gpuvet.model.snapshot import EccEvent, GpuStatus, MigStatus
from gpuvet.monitor.gpu_processes import ProcessReader
from gpuvet.monitor.host import host_memory
from gpuvet.monitor.mig import MigReader, total_of
from gpuvet.monitor.rates import Kept, Rate
from gpuvet.system.nvml import traffic
from gpuvet.system.nvml.binding import Code, Reading, reasons_of, values_of
from gpuvet.system.nvml.device import Gpu
from gpuvet.system.nvml.facts import read_memory, read_mig_enabled, state_of
from gpuvet.system.nvml.faults import read_throttled_seconds
from gpuvet.system.nvml.gpm import ActivityMeter
from gpuvet.system.nvml.topology import read_nvlink_limit

RARE_SECONDS = 10
MOST_EVENTS = 20
_PCIE_SECONDS = 2
_NAMES = ("index", "uuid", "name", "pci_bus_id", "state", "state_reason")
_LIMITS = (
    *("default_power_limit_watts", "max_sm_clock_mhz", "max_memory_clock_mhz"),
    *("pcie_max_generation", "pcie_max_width"),
)
_SLOW = ("energy_joules", "fan_percent", "kernel_active_percent")
_CORE = ("memory_used_bytes", "temperature_celsius", "power_watts")


def unreadable(info: GpuInfo) -> GpuStatus:
    """A GPU that is lost, hung or forbidden."""
    status = GpuStatus(**{name: getattr(info, name) for name in _NAMES})
    unknown = [name for name in status.__struct_fields__ if getattr(status, name) is None]
    status.missing.update(dict.fromkeys([*unknown, "processes"], info.state_reason or info.state))
    return status


class GpuReader:
    """Its methods, and making one, can hang."""

    def __init__(self, gpu: Gpu, *, details: bool, brief: bool) -> None:
        self._gpu, self._details, self._brief = gpu, details, brief
        self._activity = ActivityMeter(gpu)
        self._kernels = Kept(RARE_SECONDS, self._activity.kernel_activity)
        self._mig = MigReader(gpu)
        self._processes = ProcessReader(gpu, details)
        self._slow = Kept(RARE_SECONDS, gpu.slow_readings)
        self._errors = Kept(RARE_SECONDS, self._read_errors)
        self._mig_enabled = Kept(RARE_SECONDS, partial(read_mig_enabled, gpu.handle))
        self._nvlink_limit = Kept(60, partial(read_nvlink_limit, gpu))
        self._pcie = {
            way: Kept(_PCIE_SECONDS, partial(traffic.read_pcie_rate, gpu, way))
            for way in traffic.WAYS
        }
        self._nvlink = {way: Rate() for way in traffic.WAYS}
        self._throttled: dict[str, float] = {}
        self._told: set[str] = set()  # the reasons seen since those were read
        self._last_errors = ErrorCounters()
        self._ecc_events: deque[EccEvent] = deque(maxlen=MOST_EVENTS)
        self._idle_since: float | None = None

    def read(self, *, fresh: bool) -> GpuStatus:
        gpu, info = self._gpu, self._gpu.info
        readings = self._activity.read() | gpu.load_readings() | gpu.vital_readings()
        readings |= _memory_readings(read_memory(gpu.handle))
        state, reason = state_of([*readings.values()], core=[readings[name] for name in _CORE])
        if state is not GpuState.OK:
            self._idle_since = None
            return unreadable(replace(info, state=state, state_reason=reason))
        mig_enabled = self._mig_enabled.get(fresh=fresh)
        instances = self._mig.read() if mig_enabled else ()
        shared = not mig_enabled and readings["memory_total_bytes"].code == Code.NOT_SUPPORTED
        if mig_enabled:
            readings |= _under_mig(readings, instances)
        elif shared:
            sizes = zip(("memory_used_bytes", "memory_total_bytes"), host_memory(), strict=True)
            readings |= {name: Reading(size) for name, size in sizes if size is not None}
        readings |= self._slow_readings(fresh) | self._traffic(readings)
        errors = self._errors.get(fresh=fresh)
        readings |= self._throttling(readings["throttle_reasons"], errors)
        readings["idle_seconds"] = self._idle_seconds(readings)
        readings["processes"] = self._processes.read(mig_enabled)
        values = {name: getattr(info, name) for name in _NAMES + _LIMITS} | values_of(readings)
        values["processes"] = values["processes"] or ()
        missing = {name: why for name, why in info.missing.items() if name in _NAMES + _LIMITS}
        return GpuStatus(
            **values,
            memory_shared=shared,
            errors=errors,
            ecc_events=tuple(self._ecc_events),
            mig_enabled=mig_enabled,
            mig_instances=instances,
            missing=missing | reasons_of(readings),
        )

    def close(self) -> None:
        self._activity.close()
        self._mig.close()

    def _slow_readings(self, fresh: bool) -> dict[str, Reading]:
        if self._brief:
            return dict.fromkeys(_SLOW, Reading(code=Code.LEFT_OUT))
        begun = self._kernels.get().code != Code.NO_DATA
        kernels = self._kernels.get(fresh=fresh or not begun)
        return self._slow.get(fresh=fresh) | {"kernel_active_percent": kernels}

    def _traffic(self, activity: dict[str, Reading]) -> dict[str, Reading]:
        info, nvlink = self._gpu.info, self._nvlink_limit.get()
        pcie = pcie_bytes_per_second(info.pcie_max_generation, info.pcie_max_width)
        readings = {
            "pcie_limit_bytes_per_second": Reading(pcie, 0 if pcie else Code.NOT_SUPPORTED),
            "nvlink_limit_bytes_per_second": nvlink,
        }
        for way in traffic.WAYS:
            name = f"pcie_{way}_bytes_per_second"
            if self._details and _needs_fallback(activity[name]):
                readings[name] = self._pcie[way].get()
            name = f"nvlink_{way}_bytes_per_second"
            if nvlink.code == Code.NO_NVLINK:
                readings[name] = nvlink  # where the performance monitor says 0
            elif _needs_fallback(activity[name]):
                readings[name] = self._nvlink_rate(way)
        return readings

    def _nvlink_rate(self, way: str) -> Reading:
        count = traffic.read_nvlink_bytes(self._gpu, way)
        if not count.ok:
            return count
        rate = self._nvlink[way].update({way: count.value})
        return Reading(code=Code.RESET) if rate is None else Reading(round(rate))

    def _throttling(self, reasons: Reading, errors: ErrorCounters) -> dict[str, Reading]:
        """The driver's counters show a slowdown that came and went between two samples."""
        # They take 1.3 ms to read. A view can do with them late; adding them up for a job cannot.
        if self._details and errors.throttled_seconds:
            seconds = Reading(errors.throttled_seconds)
        else:
            seconds = read_throttled_seconds(self._gpu.handle)
        before, self._throttled = self._throttled, seconds.value or {}
        grown = [
            name
            for name, total in self._throttled.items()
            if total > before.get(name, total) and name not in self._told
        ]
        if self._throttled is not before:
            self._told.clear()
        self._told.update(reasons.value or ())
        return {
            "throttled_seconds": seconds,
            "throttle_reasons": reasons.map(lambda now: tuple(dict.fromkeys([*now, *grown]))),
        }

    def _idle_seconds(self, readings: dict[str, Reading]) -> Reading:
        now, utilization = time.monotonic(), readings["utilization_percent"]
        if utilization.value != 0 or (readings["sm_active_percent"].value or 0) >= 1:
            self._idle_since = None
        elif self._idle_since is None:
            self._idle_since = now
        return utilization.map(lambda _: round(now - (self._idle_since or now), 1))

    def _read_errors(self) -> ErrorCounters:
        before, now = self._last_errors, self._gpu.counters()
        corrected = _rise(before.ecc_corrected, now.ecc_corrected)
        uncorrected = _rise(before.ecc_uncorrected, now.ecc_uncorrected)
        if corrected or uncorrected:
            seen = round(time.time(), 3)
            self._ecc_events.append(
                EccEvent(corrected=corrected, uncorrected=uncorrected, unix_seconds=seen)
            )
        self._last_errors = now
        return now


def _memory_readings(memory: Reading) -> dict[str, Reading]:
    has_reserve = not memory.ok or hasattr(memory.value, "reserved")
    return {
        "memory_used_bytes": memory.map(lambda sizes: sizes.used),
        "memory_total_bytes": memory.map(lambda sizes: sizes.total),
        "memory_reserved_bytes": memory.map(lambda sizes: sizes.reserved)
        if has_reserve
        else Reading(code=Code.FUNCTION_NOT_FOUND),
    }


def _under_mig(
    readings: dict[str, Reading], instances: tuple[MigStatus, ...]
) -> dict[str, Reading]:
    """The whole GPU has no activity, and its memory may need privileges to read."""
    changes = {
        name: Reading(code=Code.MIG)
        for name, reading in readings.items()
        if name.endswith("percent") and not reading.ok
    }
    for name in ("memory_used_bytes", "memory_total_bytes"):
        if not readings[name].ok and (size := total_of(instances, name)) is not None:
            changes[name] = Reading(size)
    return changes


def _needs_fallback(reading: Reading) -> bool:
    return reading.code not in (Code.SUCCESS, Code.NO_DATA, Code.RESET)


def _rise(before: int | None, now: int | None) -> int:
    return 0 if before is None or now is None else max(0, now - before)

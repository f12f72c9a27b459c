"""How well a job used its GPUs."""

from collections.abc import Iterator
from typing import NamedTuple

from gpuvet.model.finding import Finding, Verdict
from gpuvet.model.gpu import ALARMS, Throttle, slowdowns
from gpuvet.model.text import listed, plural
from gpuvet.model.units import format_bytes, format_duration
from gpuvet.model.usage import BUSY_PERCENT, GpuUsage, Usage

SHORTEST_SECONDS = 10
_NO_WORK_PERCENT = 0.1
_WAITING_SHARE = 0.5  # of the time that the job worked on the GPU
_START_UP_SECONDS = 300  # imports, loading weights and compiling may fairly take this long
_MOSTLY_IDLE_PERCENT = 30
_IMBALANCE_POINTS = 30
_FEW_SMS_PERCENT = 30
_MEMORY_BOUND_PERCENT = 70
_SLOWED_SHARE, _CAPPED_SHARE = 0.05, 0.25
_FULL = 0.9  # how far to fill a GPU with copies of a job
_MOST_COPIES = 8


class Activity(NamedTuple):
    """Means from the job's first work on a GPU to its last, which leaves out starting up."""

    gpu: GpuUsage
    seconds: float
    utilization: float
    sm: float | None
    tensor: float | None
    dram: float | None

    @property
    def starved(self) -> bool:
        return self.mostly(self.gpu.starved_seconds)

    def mostly(self, seconds: float | None) -> bool:
        return self.utilization < BUSY_PERCENT and (seconds or 0) >= _WAITING_SHARE * self.seconds

    def __str__(self) -> str:
        # The span is named, as the table of a run gives a lower share: that of the whole run.
        span = format_duration(self.seconds)
        return f"{self.gpu.label} was busy {self.utilization:.0f}% of the {span} it was in use"


def activities(usage: Usage) -> Iterator[Activity]:
    """Those of the GPUs that the job worked on, alone, for long enough to tell."""
    for gpu in usage.gpus:
        span = gpu.working_seconds or 0
        if span < SHORTEST_SECONDS or gpu.shared or did_no_work(gpu, usage):
            continue
        scale = (gpu.measured_seconds or usage.wall_seconds) / span
        means = (gpu.sm_active_percent, gpu.tensor_active_percent, gpu.dram_active_percent)
        utilization, sm, tensor, dram = (
            None if mean is None else min(100, mean * scale)
            for mean in (gpu.utilization_percent, *means)
        )
        if utilization is not None:
            yield Activity(gpu, span, utilization, sm, tensor, dram)


def did_no_work(gpu: GpuUsage, usage: Usage) -> bool:
    if not gpu.used:
        return gpu.used is False
    idle = gpu.utilization_percent is not None and gpu.utilization_percent < _NO_WORK_PERCENT
    # A job that is merely slow keeps its only GPU.
    return idle and any((each.utilization_percent or 0) >= 1 and each.used for each in usage.gpus)


def warning(test: str, summary: str, cause: str, advice: str) -> Finding:
    return Finding(test=test, verdict=Verdict.WARN, summary=summary, cause=cause, advice=advice)


def gpu_findings(usage: Usage) -> list[Finding]:
    working = list(activities(usage))
    findings = [_unused(usage), _imbalance(working)]
    for each in working:
        findings.append(_waiting(each, usage) or _few_sms(each) or _no_tensor_cores(each))
    for gpu in usage.gpus:
        findings += [_brief_work(gpu, usage), _throttled(gpu)]
    if len(working) == 1 == sum(bool(gpu.held_seconds) for gpu in usage.gpus):
        findings.append(_room_for_more(working[0]))
    return [finding for finding in findings if finding]


def _unused(usage: Usage) -> Finding | None:
    allocated = [gpu for gpu in usage.gpus if gpu.allocated]
    unused = [gpu for gpu in allocated if did_no_work(gpu, usage)]
    if not unused or usage.partial:
        return None
    names, them = listed(gpu.label for gpu in unused), "it" if len(unused) == 1 else "them"
    return warning(
        "unused_gpu",
        f"{names} did no work for the job, which was given {plural(len(allocated), 'GPU')}",
        f"The job opened {them}, but ran nothing there."
        if all(gpu.used for gpu in unused)
        else f"No process of the job worked on {them}.",
        "Check that the program has CUDA support and selects the GPU, or ask for none."
        if len(unused) == len(allocated)
        else "Ask for fewer GPUs, or start a process for each, as torchrun does.",
    )


def _imbalance(working: list[Activity]) -> Finding | None:
    # A rank that waits for the others spins in a small kernel, which only SM activity shows up.
    by_sms = all(each.sm is not None for each in working)
    loads = {each.gpu.label: (each.sm or 0) if by_sms else each.utilization for each in working}
    if not loads or max(loads.values()) - min(loads.values()) < _IMBALANCE_POINTS:
        return None
    low, *_, high = sorted(loads, key=loads.__getitem__)
    return warning(
        "imbalance",
        f"{'SM activity' if by_sms else 'utilization'} was {loads[low]:.0f}% on {low} and "
        f"{loads[high]:.0f}% on {high}, expected within {_IMBALANCE_POINTS} points",
        "The less busy GPUs wait for the busiest.",
        "Even out the batches or the model's stages, and use DistributedDataParallel rather than "
        "DataParallel.",
    )


def _waiting(each: Activity, usage: Usage) -> Finding | None:
    gpu, summary = each.gpu, f"{each}, expected over {BUSY_PERCENT}%"
    if each.starved:
        full = f"the job filled its {plural(usage.cpus_available or 0, 'CPU')}"
        if usage.peak_busy_workers:
            full = f"{plural(usage.peak_busy_workers, 'worker process')} ran flat out"
        return warning(
            "starved_gpu",
            summary,
            f"For {format_duration(gpu.starved_seconds or 0)} it waited while {full}.",
            "Give the data loader more workers, with a CPU for each, or prepare the data ahead.",
        )
    if each.mostly(gpu.host_bound_seconds):
        return warning(
            "starved_gpu",
            summary,
            f"For {format_duration(gpu.host_bound_seconds or 0)} it waited while the process "
            "that feeds it filled a core.",
            "Load data in worker processes, or launch larger kernels: a larger batch, "
            "torch.compile or CUDA graphs.",
        )
    if each.utilization < _MOSTLY_IDLE_PERCENT:
        return warning(
            "idle_gpu",
            summary,
            "The CPUs were not full either, so it may wait for data from a disk or the network.",
            "Give the data loader more workers, or copy the data to a local disk.",
        )
    return None


def _few_sms(each: Activity) -> Finding | None:
    if each.sm is None or each.utilization < BUSY_PERCENT or each.sm >= _FEW_SMS_PERCENT:
        return None
    return warning(
        "few_sms",
        f"{each}, with {each.sm:.0f}% of its SMs active, expected over {_FEW_SMS_PERCENT}%",
        "Utilization counts any kernel or copy, however small.",
        "Use a larger batch, fuse small kernels, or copy less between host and GPU.",
    )


def _no_tensor_cores(each: Activity) -> Finding | None:
    if each.sm is None or each.tensor is None or each.sm < _FEW_SMS_PERCENT or each.tensor >= 1:
        return None
    if (each.dram or 0) >= _MEMORY_BOUND_PERCENT:  # faster arithmetic would gain it nothing
        return None
    return warning(
        "tensor_cores",
        f"{each.gpu.label} had {each.sm:.0f}% of its SMs active and its tensor cores "
        f"{each.tensor:.1f}%, expected over 1%",
        "Matrix products in plain fp32 do not use them.",
        "If the job multiplies matrices, use bf16 (torch.autocast) or allow TF32.",
    )


def _brief_work(gpu: GpuUsage, usage: Usage) -> Finding | None:
    span, whole = gpu.working_seconds or 0, gpu.measured_seconds or usage.wall_seconds
    if not 0 < span < _WAITING_SHARE * whole or whole - span < _START_UP_SECONDS:
        return None
    return warning(
        "brief_work",
        f"{gpu.label} worked for {format_duration(span)} of {format_duration(usage.wall_seconds)}, "
        f"expected over {_WAITING_SHARE:.0%}",
        "The job spent the rest before its first work there, or after its last.",
        "Do the steps that need no GPU in another job.",
    )


def _throttled(gpu: GpuUsage) -> Finding | None:
    if (held := gpu.held_seconds or 0) < SHORTEST_SECONDS:
        return None
    # A hardware slowdown comes with its more exact reason, which stands first and wins a tie.
    reason = max(ALARMS, key=lambda each: gpu.throttled_seconds.get(each, 0))
    if (slowed := gpu.throttled_seconds.get(reason, 0)) >= _SLOWED_SHARE * held:
        hottest = gpu.peak_temperature_celsius
        return warning(
            "throttling",
            f"{gpu.label} was slowed by {slowdowns([reason])[0]} for {format_duration(slowed)}, "
            "expected never",
            "That is a fault of the machine's cooling or power, not of the job."
            + (f" The GPU reached {hottest:.0f} °C." if hottest else ""),
            "Confirm it with gpuvet burn, and tell an administrator.",
        )
    # A sound card under full load sits at its power cap: only a lowered cap is worth telling.
    capped = gpu.throttled_seconds.get(Throttle.POWER_CAP, 0)
    limit, default = gpu.power_limit_watts, gpu.default_power_limit_watts
    if limit and default and limit < 0.95 * default and capped >= _CAPPED_SHARE * held:
        return warning(
            "throttling",
            f"{gpu.label} was held at {limit:.0f} W for {format_duration(capped)}, "
            f"expected a cap of {default:.0f} W",
            "Its power cap has been lowered.",
            "Ask an administrator whether that is meant.",
        )
    return None


def _room_for_more(each: Activity) -> Finding | None:
    peak, total = each.gpu.peak_memory_bytes, each.gpu.memory_total_bytes
    if not (peak and total) or each.starved:
        return None
    # Processes take turns on a GPU, so what counts is its busy time, however few SMs that fills.
    copies = int(min(_FULL * total / peak, _FULL * 100 / max(each.utilization, 1), _MOST_COPIES))
    if copies < 2:
        return None
    return warning(
        "room_for_more",
        f"{copies} such jobs would fit on one GPU",
        f"{each}, and the job held {format_bytes(peak)} of its {format_bytes(total)}.",
        f"If you have many to run: gpuvet pack --per-gpu {copies}",
    )

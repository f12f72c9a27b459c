"""A GPU's NVLinks, its path to another GPU, and the CPUs near it."""

from gpuvet.model.topology import NvLink
from gpuvet.system.nvml.binding import Code, Reading
from gpuvet.system.nvml.device import Gpu
from gpuvet.system.nvml.facts import positive, sysfs_bus_id

_MOST_LINKS = 36
_COMMON_SPEED_FIELD, _LINK_COUNT_FIELD, _SWITCH_LINKS_FIELD = 90, 91, 147
_SPEED_FIELD, _STATE_FIELD = 164, 165
# Traffic wakes a link that sleeps. State 3 is active too, but carries no traffic.
_ACTIVE, _ASLEEP = 1, 2

_VERSIONS = {1: "1.0", 2: "2.0", 3: "2.2", 4: "3.0", 5: "3.1", 6: "4.0", 7: "5.0", 8: "6.0"}
_REMOTE_KINDS = {0: "gpu", 1: "cpu", 2: "switch"}
_NO_BUS = 0xFFFFFFFF  # the PCI domain of a far end that this machine cannot see
# 0 is two GPUs on one board, which share that board's switch.
_PATHS = {0: "PIX", 10: "PIX", 20: "PXB", 30: "PHB", 40: "NODE", 50: "SYS"}

# Each generation counts errors in its own way: by function, then in fields, then in other fields.
_ERROR_COUNTERS = {"replay": 0, "recovery": 1, "crc": 2, "data_crc": 3}
_ERROR_FIELDS = (
    {"replay": 161, "recovery": 162, "crc": 163},
    {"receive": 208, "integrity": 211, "recovery": 215, "symbol": 221},
)
_MASK_WORDS, _NODE_SCOPE = 64, 0


def read_nvlinks(gpu: Gpu) -> tuple[NvLink, ...]:
    count, switch_links = gpu.fields([_LINK_COUNT_FIELD, _SWITCH_LINKS_FIELD])
    numbers = range(min(count.value, _MOST_LINKS) if count.ok else _MOST_LINKS)
    links = (_read_nvlink(gpu, number, bool(switch_links.value)) for number in numbers)
    return tuple(link for link in links if link)


def read_nvlink_limit(gpu: Gpu) -> Reading:
    """Bytes a second each way, over the links that are up."""
    count = gpu.fields([_LINK_COUNT_FIELD])[0].value
    up = [number for number in range(count or 0) if _read_is_up(gpu, number).value]
    if not up:
        return Reading(code=Code.NO_NVLINK)
    return _read_speed(gpu, up[0]).map(lambda speed: speed * len(up))


def read_pcie_path(first: Gpu, second: Gpu) -> str | None:
    if second.handle is None:
        return None
    return _PATHS.get(first.query("nvmlDeviceGetTopologyCommonAncestor", second.handle).value)


def read_near_cpus(gpu: Gpu) -> list[int]:
    return _set_bits(gpu.query("nvmlDeviceGetCpuAffinity", _MASK_WORDS))


def read_numa_node(gpu: Gpu) -> int | None:
    nodes = _set_bits(gpu.query("nvmlDeviceGetMemoryAffinity", _MASK_WORDS, _NODE_SCOPE))
    return nodes[0] if len(nodes) == 1 else None


def _read_nvlink(gpu: Gpu, number: int, has_switch: bool) -> NvLink | None:
    def ask(what: str) -> Reading:
        return gpu.query(f"nvmlDeviceGetNvLink{what}", number)

    if not (is_up := _read_is_up(gpu, number)).ok:
        return None
    errors = _read_errors(gpu, number)
    if not is_up.value:
        return NvLink(number=number, up=False, errors=errors)
    remote = ask("RemotePciInfo").value
    return NvLink(
        number=number,
        up=True,
        version=_VERSIONS.get(ask("Version").value),
        bytes_per_second=_read_speed(gpu, number).value,
        remote_kind=_REMOTE_KINDS.get(
            ask("RemoteDeviceType").value, "switch" if has_switch else None
        ),
        remote_bus_id=sysfs_bus_id(remote) if remote and remote.domain != _NO_BUS else None,
        errors=errors,
    )


def _read_is_up(gpu: Gpu, number: int) -> Reading:
    return (
        gpu.fields([(_STATE_FIELD, number)])[0]
        .otherwise(lambda: gpu.query("nvmlDeviceGetNvLinkState", number))
        .map(lambda state: state in (_ACTIVE, _ASLEEP))
    )


def _read_speed(gpu: Gpu, number: int) -> Reading:
    """Bytes a second each way."""
    own, common = map(positive, gpu.fields([(_SPEED_FIELD, number), _COMMON_SPEED_FIELD]))
    return own.otherwise(lambda: common).map(lambda megabytes: megabytes * 1e6)


def _read_errors(gpu: Gpu, number: int) -> dict[str, int]:
    readings = {
        name: gpu.query("nvmlDeviceGetNvLinkErrorCounter", number, counter)
        for name, counter in _ERROR_COUNTERS.items()
    }
    for fields in _ERROR_FIELDS:
        if not any(reading.ok for reading in readings.values()):
            answers = gpu.fields([(field, number) for field in fields.values()])
            readings = dict(zip(fields, answers, strict=True))
    return {name: reading.value for name, reading in readings.items() if reading.ok}


def _set_bits(mask: Reading) -> list[int]:
    words = enumerate(mask.value or ())
    return [64 * place + bit for place, word in words for bit in range(64) if word >> bit & 1]

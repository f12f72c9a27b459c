"""PCIe and NVLink traffic where there is no performance monitor."""

from gpuvet.model.units import KIB
from gpuvet.system.nvml.binding import ALL_LINKS, Reading
from gpuvet.system.nvml.device import Gpu

_PAYLOAD_KIB_FIELDS = {"tx": 138, "rx": 139}
_BYTE_FIELDS = {"tx": 202, "rx": 204}  # NVLink 5
_PCIE_COUNTERS = {"tx": 0, "rx": 1}
WAYS = ("tx", "rx")


def read_pcie_rate(gpu: Gpu, way: str) -> Reading:
    """Bytes a second. This blocks for the 20 ms that it measures.

    The byte counters are no use instead: at full speed they wrap ten times a second.
    """
    return gpu.query("nvmlDeviceGetPcieThroughput", _PCIE_COUNTERS[way]).map(_from_kib)


def read_nvlink_bytes(gpu: Gpu, way: str) -> Reading:
    """A count that only grows, over all links."""
    return (
        gpu.fields([(_PAYLOAD_KIB_FIELDS[way], ALL_LINKS)])[0]
        .map(_from_kib)
        .otherwise(lambda: gpu.fields([(_BYTE_FIELDS[way], ALL_LINKS)])[0])
    )


def _from_kib(size: int) -> int:
    return size * KIB

"""The dashboard's server and widget, while a real GPU burns."""

import json
import subprocess

import pytest
from prometheus_client.parser import text_string_to_metric_families

import gpuvet
from gpuvet.ui.live.rows import Row
from support.commands import GPUVET, wait_until
from support.dash import Dash

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def burning():
    """The GPU's place among all of them, and the process that loads it."""
    command = [*GPUVET, "burn", "--time", "5m", "-d0", "--force"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as burn:

        def loaded():
            for place, gpu in enumerate(gpuvet.status().gpus):
                for process in gpu.processes:
                    is_ours = "gpuvet worker" in (process.command or "")
                    if is_ours and (process.gpu_percent or 0) > 90:
                        return place, process.pid
            return None

        try:
            yield wait_until(loaded)
        finally:
            burn.terminate()


@pytest.fixture
def server():
    server = Dash("--interval", "0.2")
    yield server
    assert "Traceback" not in server.stop()


def test_a_page_gets_the_load_with_its_limits(burning, server):
    place, pid = burning
    update = wait_until(lambda: len((got := server.update())["rows"]) > 2 and got)
    charts = update["scene"]["charts"]
    values = Row(*update["rows"][-1]).values
    assert values[charts["utilization_percent"]["column"]][place] > 90
    assert 10 < values[charts["temperature_celsius"]["column"]][place] < 100
    assert charts["pcie_rx_bytes_per_second"]["figure"]["limits"]
    assert str(pid) in "".join(update["panels"].values())


def test_prometheus_gets_the_load_in_dcgms_units(burning, server):
    place, pid = burning
    gpu = json.loads(server.get("/status"))["gpus"][place]
    samples = [
        sample
        for family in text_string_to_metric_families(server.get("/metrics"))
        for sample in family.samples
        if sample.labels.get("UUID") == gpu["uuid"]
    ]
    values = {each.name: each.value for each in samples}
    assert values["DCGM_FI_DEV_GPU_UTIL"] > 90
    assert values["DCGM_FI_DEV_FB_TOTAL"] == pytest.approx(gpu["memory_total_bytes"] / 2**20, abs=1)
    assert 0.2 < values["DCGM_FI_DEV_POWER_USAGE"] / gpu["power_limit_watts"] < 1.2
    if gpu["sm_active_percent"] is not None:
        assert 0.8 < values["DCGM_FI_PROF_SM_ACTIVE"] <= 1
    assert str(pid) in {each.labels.get("pid") for each in samples}


def test_the_widget_keeps_getting_readings(burning):
    place, _ = burning
    with gpuvet.dashboard(interval=0.2) as widget:
        first = widget._update
        wait_until(lambda: widget._update != first)
        column = json.loads(widget._scene)["charts"]["utilization_percent"]["column"]
        values = Row(*json.loads(widget._update)["rows"][-1]).values
    assert values[column][place] > 90

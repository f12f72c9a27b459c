"""`gpuvet run` beside psrecord and mprof: accuracy, the delay to the start, and their own cost.

    python benchmarks/run_cost.py [accuracy] [start] [small] [large] [load] [merge] [training]

It needs psrecord and mprof (memory_profiler) on the PATH. Both sample every 0.1 s, mprof's default.
`training` needs a GPU and PyTorch for about 6 minutes, and is run only when named.

Targets: peak memory within 3% or 16 MiB; a start no later than under mprof; under 2% of a core on
a small tree and 5% on 17 processes; under 60 MiB; 256 nodes merged in seconds; a training loop
slowed by under 1%.
"""

import json
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import msgspec
import psutil

import gpuvet
from gpuvet.model.recording import GpuSample, Header, Sample
from gpuvet.model.usage import GpuUsage, SlurmJob, Usage

MIB = 2**20
TESTS = Path(__file__).resolve().parents[1] / "tests"
WORKLOADS = [sys.executable, "-IS", str(TESTS / "usage/workloads.py")]
GPUVET = [sys.executable, "-m", "gpuvet", "run"]
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
TRAINING_PAIRS = 6
STUDENTS_T = 2.571  # This is for six pairs, at 95% confidence.
TRUTHS = {
    "spike": 1024,
    "spike_at_exit": 1024,
    "parallel_children": 1024,
    "forked_readers": 512,
    "forked_writers": 768,
    "shared_memory": 512,
    "daemon": 512,
}


def tools(command, log):
    """Each tool's command line, to measure a whole tree into a file."""
    Path(log).unlink(missing_ok=True)
    psrecord = ["--include-children", "--interval", "0.1", "--log", log, shlex.join(command)]
    return {
        "gpuvet": [*GPUVET, "-o", log, "--", *command],
        "psrecord": ["psrecord", *psrecord],
        "mprof": ["mprof", "run", "--nopython", "--include-children", "-o", log, *command],
    }


def peak_mebibytes(tool, command, log):
    subprocess.run(tools(command, log)[tool], check=True, **QUIET)
    if tool == "gpuvet":
        return gpuvet.load(log).peak_memory_bytes / MIB
    rows = [line.split() for line in Path(log).read_text().splitlines()[1:]]
    return max((float(row[2 if tool == "psrecord" else 1]) for row in rows), default=0)


def accuracy(log):
    names = list(tools([], log))
    print(f"{'Peak MiB':20}{'truth':>9}", *(f"{name:>9}" for name in names))

    def row(label, workload, truth):
        peaks = (peak_mebibytes(name, [*WORKLOADS, workload, str(truth)], log) for name in names)
        print(f"{label:20}{truth:9}", *(f"{peak:9.0f}" for peak in peaks))

    for workload, truth in TRUTHS.items():
        row(workload, workload, truth)
    with subprocess.Popen([*WORKLOADS, "children_in_turn", "1024", "4"]):
        row("busy neighbour", "steady", 256)


def start(log):
    stamp = f"{log}.stamp"
    command = ["sh", "-c", f"date +%s.%N > {stamp}"]
    delays = {}
    for _ in range(15):
        more = {"gpuvet, no -o": [*GPUVET, *command], "bare": command}
        for name, line in (tools(command, log) | more).items():
            began = time.time()
            subprocess.run(line, **QUIET)
            delays.setdefault(name, []).append(float(Path(stamp).read_text()) - began)
    medians = {name: statistics.median(each) for name, each in delays.items()}
    for name, delay in medians.items():
        print(f"Start  {name:14}{delay * 1000:5.0f} ms  {delay / medians['mprof']:.2f} × mprof")


def small(log):
    cost("1 process", ["steady", "256"], log)


def large(log):
    cost("17 processes sharing 2 GiB", ["sixteen_readers", "2048"], log)


def cost(label, workload, log, settle=5, seconds=15):
    """Of the tool's own processes, once it has started. All tools run at the same time."""
    command = [*WORKLOADS, *workload, str(settle + seconds + 3)]
    running = {
        name: psutil.Popen(tools(command, f"{log}.{name}")[name], **QUIET)
        for name in tools([], log)
    }
    time.sleep(settle)
    own = {
        name: [tool, *(each for each in tool.children() if not is_workload(each))]
        for name, tool in running.items()
    }
    before = {name: cpu_seconds(processes) for name, processes in own.items()}
    time.sleep(seconds)
    for name, processes in own.items():
        share = (cpu_seconds(processes) - before[name]) / seconds
        sizes = [each.memory_full_info() for each in processes]
        # Libraries that other programs map too are counted whole, but only once.
        size = max(each.rss for each in sizes) + sum(sorted(each.uss for each in sizes)[:-1])
        print(f"Cost   {label:28}{name:9}{share:6.1%} of a core {size / MIB:4.0f} MiB")
    for tool in running.values():
        tool.wait()


def is_workload(process):
    line = process.cmdline()
    return line[1:2] in (["-IS"], ["-c"])


def cpu_seconds(processes):
    return sum(sum(each.cpu_times()[:2]) for each in processes)


def load(log):
    def sample(second):
        figures = dict.fromkeys(GpuSample.__struct_fields__[2:-1], 50 + second % 997 / 10)
        gpus = [
            GpuSample(index=index, memory_bytes=2**35 + second, **figures) for index in range(8)
        ]
        return Sample(seconds=second, cpu_cores=7.5, memory_bytes=2**33, processes=9, gpus=gpus)

    usage = Usage(gpus=tuple(GpuUsage(index=index) for index in range(8)))
    lines = [Header(), *map(sample, range(86400)), usage]
    Path(log).write_bytes(msgspec.json.Encoder().encode_lines(lines))
    del lines
    began = time.monotonic()
    frame = gpuvet.load(log).to_pandas()
    seconds, size = time.monotonic() - began, Path(log).stat().st_size / MIB
    print(f"Load   a day of 8 GPUs, {size:.0f} MiB, {frame.shape}: {seconds:.1f} s")


def merge(log, nodes=256, gpus=8):
    """A task for each GPU, as `srun gpuvet run` saves them. Every task sees all its node's GPUs."""
    folder = Path(f"{log}.parts")
    folder.mkdir()
    tasks = nodes * gpus
    job = SlurmJob(job_id="1", tasks=gpus, nodes=nodes, step_id=0, step_tasks=tasks)
    for rank in range(tasks):
        node, own = divmod(rank, gpus)
        seen = [
            GpuUsage(
                index=index,
                uuid=f"GPU-{node}-{index}",
                used=index == own,
                utilization_percent=90,
                working_seconds=600 if index == own else 0,
            )
            for index in range(gpus)
        ]
        part = Usage(wall_seconds=600, node=f"n{node}", rank=rank, slurm_job=job, gpus=tuple(seen))
        (folder / f"{rank}.json").write_text(part.to_json())
    for label, options in {"as JSON": ["--json"], "as a table": []}.items():
        began = time.monotonic()
        subprocess.run([*GPUVET[:-1], "report", folder, *options], check=True, **QUIET)
        print(f"Merge  {tasks} parts of {nodes} nodes, {label}: {time.monotonic() - began:.1f} s")


def training(log, seconds=20):
    """Short runs differ among themselves by more than 1%, so this gives an interval too."""
    command = [sys.executable, str(TESTS / "gpu/training.py"), str(seconds)]
    lines = {"bare": command, "gpuvet": [*GPUVET, "--record", f"{log}.jsonl", "--", *command]}
    slowdowns = []
    for pair in range(TRAINING_PAIRS):
        rates = {}
        # Changing the order from one pair to the next cancels a drift.
        for name in sorted(lines, reverse=pair % 2 == 1):
            output = subprocess.check_output(lines[name], stderr=subprocess.DEVNULL)
            rates[name] = json.loads(output)["steps_per_second"]
        slowdowns.append(1 - rates["gpuvet"] / rates["bare"])
        print(
            f"Steps a second: {rates['bare']:.2f} bare, {rates['gpuvet']:.2f} measured", flush=True
        )
    margin = STUDENTS_T * statistics.stdev(slowdowns) / TRAINING_PAIRS**0.5
    print(f"Slowed by {statistics.mean(slowdowns):.2%} ± {margin:.2%}, at 95% confidence")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (accuracy, start, small, large, load, merge, training)}
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:] or list(parts)[:-1]:
            parts[name](f"{folder}/log")

"""`gpuvet pack`"""

import os
import shutil
import signal
import sys
from typing import TYPE_CHECKING, Any

import click

from gpuvet.cli.exit_codes import ExitCode
from gpuvet.cli.options import DURATION, json_option, output_option
from gpuvet.model.errors import InputError
from gpuvet.runtime.signals import die_by

if TYPE_CHECKING:
    from gpuvet.model.tasks import PackResult
    from gpuvet.packing.work import ValueOptions, Work


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["has_dashes"] = "--" in args  # click drops them, but they mark a template.
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            hint = "If it belongs to your command, put -- before the command."
            raise click.UsageError(f"{error.format_message()} {hint}", ctx) from error


def _number_or_auto(text: str) -> int | str:
    return int(text) if text.isdecimal() and len(text) < 10 else text.lower()


@click.command(cls=_Command)
@click.argument("words", nargs=-1, metavar="[TASKFILE | - | -- TEMPLATE... ::: VALUES...]")
@click.option(
    "--params",
    type=click.Path(readable=False),
    metavar="TABLE",
    help="Make a task of each row of a CSV file, with {lr} for its column lr.",
)
@click.option("--link", is_flag=True, help="Take the lists side by side, not in every combination.")
@click.option("-C", "--colsep", metavar="REGEX", help="Cut each value into {1}, {2} and so on.")
@click.option(
    "--header", type=click.Choice([":"]), metavar=":", help="Each list's first value is its name."
)
@click.option("-0", "--null", is_flag=True, help="Values in files end with NUL, not with a line.")
@click.option(
    "--gpus",
    metavar="LIST",
    help="The GPUs to use, as in CUDA_VISIBLE_DEVICES or ROCR_VISIBLE_DEVICES.",
)
@click.option("-j", "--jobs", type=int, metavar="N", help="Tasks at once, in all.")
@click.option(
    "--per-gpu",
    type=_number_or_auto,
    metavar="N|auto",
    help="Tasks at once on each GPU. By default, 1.",
)
@click.option("--gpus-per-task", default=1, metavar="N", help="Give each task a set of N GPUs.")
@click.option("--retries", default=0, metavar="N", help="Try a failed task up to N more times.")
@click.option("--timeout", type=DURATION, metavar="DURATION", help="End a task that takes longer.")
@click.option(
    "--dir",
    "folder",
    type=click.Path(readable=False),
    metavar="DIR",
    help="The folder for the journal and the logs. By default, gpuvet-pack.",
)
@click.option("--task-dirs", is_flag=True, help="Give each task a folder, in $GPUVET_TASK_DIR.")
@click.option("--add", is_flag=True, help="Add the tasks to the pack in DIR, even while it runs.")
@click.option("--cancel", is_flag=True, help="Cancel the tasks whose IDs or commands follow.")
@click.option("--fresh", is_flag=True, help="Run the tasks that are already done too.")
@click.option("--force", is_flag=True, help="Do not wait for GPUs that others are using.")
@click.option("--dry-run", is_flag=True, help="List the commands that would run.")
@json_option
@output_option
def command(
    words: tuple[str, ...],
    params: str | None,
    link: bool,
    colsep: str | None,
    header: str | None,
    null: bool,
    folder: str | None,
    add: bool,
    cancel: bool,
    dry_run: bool,
    as_json: bool,
    output: str | None,
    **given: Any,
) -> int:
    """Run many tasks over a few GPUs, and lose none. Run it again to resume.

    Tasks are shell commands, one a line, or come from a template as in GNU parallel: {} is the
    values, {1} the first list's value, {#} the task's number, {%} its slot and {@} a folder of its
    own. Values follow :::, or come from files after ::::, or from standard input. :::+ pairs a
    list with the one before.

    A task may write its figures to $GPUVET_RESULT, as a JSON object. `gpuvet report DIR` shows
    them beside the parameters, also while the pack runs.

    \b
    Examples:
      gpuvet pack tasks.txt
      gpuvet pack --per-gpu auto -- python train.py {1} {2} ::: a b ::: 1 2 3
      ls *.wav | gpuvet pack --gpus 0,1 -- python transcribe.py {}
      gpuvet pack --params sweep.csv -- python train.py --lr {lr} --out {@}
      gpuvet report gpuvet-pack --sort loss
    """
    from gpuvet.cli.pack_output import print_commands, print_json
    from gpuvet.packing.api import Action
    from gpuvet.packing.options import DEFAULT_FOLDER, checked_options
    from gpuvet.packing.work import ValueOptions
    from gpuvet.ui.terminal.console import show
    from gpuvet.ui.terminal.pack_progress import pack_progress

    if folder is None:
        folder = DEFAULT_FOLDER
    action = Action(folder, checked_options(**given), add=add, cancel=cancel, dry_run=dry_run)
    runs_tasks = not (add or cancel or dry_run)
    if cancel:
        result = action.cancel_tasks(words)
    else:
        value_options = ValueOptions(params, link, colsep, header is not None, null)
        work = _work(words, value_options, click.get_current_context().meta["has_dashes"])
        result = action.take(work, pack_progress)
    try:
        if as_json:
            print_json(result)
        elif dry_run:
            print_commands(work.commands, result)
        elif runs_tasks:
            show(result)
        sys.stdout.flush()
    finally:
        if output is not None:
            result.save(output)
        if result.stopped_by and result.stopped_by != "SIGUSR1":
            die_by(signal.Signals[result.stopped_by])
    return _exit_code(result) if runs_tasks else ExitCode.OK


def _work(words: tuple[str, ...], options: "ValueOptions", has_dashes: bool) -> "Work":
    from gpuvet.packing.template import has_field
    from gpuvet.packing.work import SEPARATORS, work_in_file, work_in_words

    if options.params is not None or any(word in SEPARATORS for word in words):
        return work_in_words(words, options)
    if len(words) <= 1 and not _is_template(list(words), has_dashes):
        if not words and os.isatty(0):
            raise click.UsageError("Give a file of tasks, or a template and its values.")
        if options.colsep is not None or options.header or options.link:
            raise click.UsageError("--colsep, --header and --link go with a template, after --.")
        return work_in_file(words[0] if words else "-", null=options.null)
    if not has_dashes and not any(map(has_field, words)):
        raise click.UsageError("Give one file of tasks, or put -- before a template.")
    if os.isatty(0):
        raise InputError("The template has no values. Put them after :::, or pipe them in.")
    return work_in_words(words, options)


def _is_template(words: list[str], has_dashes: bool) -> bool:
    """One word may also be a file of tasks."""
    from gpuvet.packing.template import has_field

    if words in ([], ["-"]):
        return False
    if os.path.exists(words[0]):  # noqa: PTH110 - Path.exists raises for a long template
        return has_dashes and shutil.which(words[0]) is not None
    return has_dashes or has_field(words[0])


def _exit_code(result: "PackResult") -> int:
    from gpuvet.model.tasks import REQUEUE_EXIT_CODE, TaskState

    counts = result.counts()
    unfinished = counts[TaskState.PENDING] + counts[TaskState.INTERRUPTED]
    if result.stopped_by and unfinished and any(place.done for place in result.places):
        return REQUEUE_EXIT_CODE
    if counts[TaskState.FAILED]:
        return ExitCode.FAILED
    return ExitCode.INCOMPLETE if unfinished else ExitCode.OK

"""A whole run: read the corpus, choose the starting model, train it and save it."""

import os
import time
from collections.abc import Collection, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from runtime.cli.console import notice
from runtime.files import PathLike
from train.checkpoint import Checkpoint
from train.data.corpus import Corpus
from train.data.sources import find_files, notice_tables
from train.network.initial import extended_model, new_model, plan_model
from train.network.sizing import Shape
from train.options import Budget, TrainingOptions
from train.run import memory, resuming
from train.run.hardware import Hardware, using_hardware
from train.run.lock import locked
from train.run.loop import TrainingLoop
from train.run.outputs import Outputs, check_writable
from train.run.trainer import DivergedError, Trainer


def run(
    paths: Sequence[PathLike],
    output: PathLike | None,
    options: TrainingOptions,
    given: Collection[str],
) -> Checkpoint:
    """`given` names the options that the caller set, whatever their values."""
    began = time.monotonic()
    with ExitStack() as stack:
        stack.enter_context(memory.reporting_failed_allocations())
        free_memory = memory.free_bytes()
        if output is not None and os.environ.get("RANK", "0") == "0":
            check_writable(Path(output), [])
            stack.enter_context(locked(Path(output)))
        earlier, options, settings = _earlier_model(output, options, given)
        # Release 0.1.0 held out the corpus's end, kept its threads, and did not mark its plot.
        legacy = settings["began_in_0_1"]

        val_paths = [] if options.val_text is None else [options.val_text]
        val_files = find_files(val_paths, options.encoding)
        old_plot = [options.plot] if legacy and options.plot else []
        files = find_files(paths, options.encoding, excluded=val_files + old_plot)
        outputs = Outputs(output, options, files + val_files, unmarked_plot=legacy)
        hardware = stack.enter_context(using_hardware(options, fixed_threads=legacy))
        corpus = stack.enter_context(closing(Corpus()))
        nfc = earlier is None or earlier.alphabet.nfc
        corpus.read(files, options, val_files, nfc=nfc, hold_out_end=legacy)
        resuming.record_inputs(settings, corpus.digest, hardware.processes)

        if earlier is None:
            shape, alphabet = plan_model(corpus, options)
        else:
            shape, alphabet = Shape.of(earlier.weights), earlier.alphabet
        on_cpu, saved = hardware.device.type == "cpu", output is not None
        memory.check_fits(memory.needed_bytes(shape, len(alphabet), on_cpu, saved), free_memory)
        if earlier is None:
            start = new_model(corpus, shape, alphabet, options.seed)
        else:
            start = earlier if options.resume else extended_model(earlier, corpus, options)

        def save(checkpoint: Checkpoint) -> Checkpoint:
            checkpoint.training["settings"] = settings
            if hardware.rank == 0:
                outputs.save(checkpoint)
            return checkpoint

        if hardware.rank == 0:
            _notice_text_problems(files, corpus, options)
        quiet = options.quiet or hardware.rank > 0
        if not quiet:
            notice(_describe(start, corpus, hardware))
        recipe = resuming.load_recipe(settings["recipe"])
        trainer = Trainer(start, corpus.training, recipe, options.seed, hardware)
        loop = TrainingLoop(trainer, start, corpus.held_out, hardware, began)
        try:
            if options.init is not None:
                loop.validate()  # so that fine-tuning never returns worse than it was given
            return loop.run(Budget.of(options), save, quiet)
        except DivergedError as error:
            raise DivergedError(
                f"{error}, so training stopped. The last saved checkpoint is left as it was. "
                "Try --no-bf16 or another --seed"
            ) from None
        except KeyboardInterrupt:
            if output is not None and not quiet:
                notice(f"Stopped at step {trainer.steps:,}. Continue {output} with --resume")
            raise


def _notice_text_problems(
    files: Sequence[PathLike], corpus: Corpus, options: TrainingOptions
) -> None:
    if options.column is None:
        notice_tables(files)
    if unseen := corpus.only_held_out:
        notice(
            f"--val-text has {len(unseen):,} characters that the corpus lacks, such as "
            f"{unseen[:10]!r}. They cannot be learnt, and raise the held-out loss"
        )


def _earlier_model(
    output: PathLike | None, options: TrainingOptions, given: Collection[str]
) -> tuple[Checkpoint | None, TrainingOptions, resuming.Settings]:
    """The checkpoint to resume or fine-tune, and the options and settings that follow from it."""
    if options.resume:
        return resuming.load_run(None if output is None else Path(output), options, given)
    trained = None if options.init is None else Checkpoint.of(options.init)
    if trained is not None and trained.alphabet.reset is not None:
        options = replace(options, lines=True)
    return trained, options, resuming.new_settings(options, trained)


def _describe(start: Checkpoint, corpus: Corpus, hardware: Hardware) -> str:
    parameters = sum(array.size for array in start.weights.arrays().values())
    widths = " + ".join(map(str, start.weights.widths))
    return (
        f"{len(corpus.training):,} characters to learn from, {len(corpus.held_out):,} held out, "
        f"a vocabulary of {len(start.alphabet):,}\n"
        f"LSTM {widths}, {parameters:,} parameters, on {hardware}"
    )

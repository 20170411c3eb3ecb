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
from train.distillation.held_out import following_teacher, is_known_unseen
from train.distillation.teacher import taught_characters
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
        earlier, teacher, options, settings = _given_models(output, options, given)
        # Release 0.1.0 held out the corpus's end, kept its threads, and did not mark its plot.
        legacy = settings["began_in_0_1"]

        val_paths = [] if options.val_text is None else [options.val_text]
        val_files = find_files(val_paths, options.encoding)
        old_plot = [options.plot] if legacy and options.plot else []
        files = find_files(paths, options.encoding, excluded=val_files + old_plot)
        teacher_file = settings["teacher"]["path"] if teacher else None
        inputs = [*files, *val_files, *filter(None, [teacher_file])]
        outputs = Outputs(output, options, inputs, unmarked_plot=legacy)
        hardware = stack.enter_context(using_hardware(options, fixed_threads=legacy))
        corpus = stack.enter_context(closing(Corpus()))
        model = earlier or teacher
        nfc = model is None or model.alphabet.nfc
        corpus.read(
            files,
            options,
            val_files,
            nfc=nfc,
            hold_out_end=legacy or settings.get("holds_out_end", False),
        )
        resuming.record_inputs(settings, corpus.digest, hardware.processes)
        settings["text"] = corpus.checksum
        if teacher and len(corpus.held_out) and not options.resume:
            _check_teacher_held_out(teacher, settings, hardware)

        if earlier is None:
            taught = taught_characters(teacher.alphabet) if teacher else []
            shape, alphabet = plan_model(corpus, options, taught)
            alphabet = replace(alphabet, nfc=nfc)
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
        trainer = Trainer(start, corpus.training, recipe, options.seed, hardware, teacher)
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


def _check_teacher_held_out(
    teacher: Checkpoint, settings: resuming.Settings, hardware: Hardware
) -> None:
    if not is_known_unseen(teacher, settings) and hardware.rank == 0:
        notice(
            "The teacher's file does not show whether it has learnt the held-out text. If it has, "
            "the held-out loss will be too low: give --val-text that it has not seen"
        )


def _given_models(
    output: PathLike | None, options: TrainingOptions, given: Collection[str]
) -> tuple[Checkpoint | None, Checkpoint | None, TrainingOptions, resuming.Settings]:
    """The model to resume or fine-tune, the teacher, and the options and settings that follow."""
    earlier: Checkpoint | None
    if options.resume:
        path = None if output is None else Path(output)
        earlier, options, settings = resuming.load_run(path, options, given)
        teacher = resuming.load_teacher(settings, options)
    else:
        earlier, teacher = (
            None if model is None else Checkpoint.of(model)
            for model in (options.init, options.teacher)
        )
        if earlier is not None and earlier.alphabet.reset is not None:
            options = replace(options, lines=True)
        options, at_end = (
            following_teacher(options, teacher, given) if teacher else (options, False)
        )
        settings = resuming.new_settings(options, earlier) | {"holds_out_end": at_end}
    if teacher is not None:
        resuming.record_teacher(settings, options, teacher)
    return earlier, teacher, options, settings


def _describe(start: Checkpoint, corpus: Corpus, hardware: Hardware) -> str:
    parameters = Shape.of(start.weights).parameters(len(start.alphabet))
    widths = " + ".join(map(str, start.weights.widths))
    return (
        f"{len(corpus.training):,} characters to learn from, {len(corpus.held_out):,} held out, "
        f"a vocabulary of {len(start.alphabet):,}\n"
        f"LSTM {widths}, {parameters:,} parameters, on {hardware}"
    )

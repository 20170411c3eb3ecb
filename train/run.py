"""A whole run: read the corpus, choose the starting model, train it and save it."""

import time
from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from runtime.console import notice
from runtime.files import PathLike
from train import resuming
from train.budget import Budget
from train.checkpoint import Checkpoint
from train.corpus import Corpus, find_files, without
from train.hardware import Hardware, using_hardware
from train.initial import extended_model, new_model
from train.loop import Loop
from train.options import Options
from train.outputs import Outputs
from train.recipe import Recipe
from train.trainer import DivergedError, Trainer


def run(
    paths: Sequence[PathLike], output: PathLike | None, options: Options, given: Collection[str]
) -> Checkpoint:
    """`given` names the options that the caller set, whatever their values."""
    began = time.monotonic()
    earlier, options, settings = _earlier_model(output, options, given)
    val_files = [] if options.val_text is None else find_files([options.val_text])
    files = without(find_files(paths), val_files)
    outputs = Outputs(output, options, files + val_files)
    with closing(Corpus()) as corpus, using_hardware(options) as hardware:
        nfc = earlier is None or earlier.alphabet.nfc
        corpus.read(files, options, val_files, nfc=nfc, hold_out_end=settings["hold_out_end"])
        resuming.record_inputs(settings, corpus.digest, hardware.processes)
        if earlier is None:
            start = new_model(corpus, options)
        else:
            start = earlier if options.resume else extended_model(earlier, corpus, options)

        def save(checkpoint: Checkpoint) -> Checkpoint:
            checkpoint.training["settings"] = settings
            if hardware.rank == 0:
                outputs.save(checkpoint)
            return checkpoint

        quiet = options.quiet or hardware.rank > 0
        if not quiet:
            notice(_describe(start, corpus, hardware))
            if unseen := corpus.only_held_out:
                notice(
                    f"--val-text has {len(unseen):,} characters that the corpus lacks, such as "
                    f"{unseen[:10]!r}. They cannot be learnt, and raise the held-out loss"
                )
        recipe = Recipe(**settings["recipe"])
        trainer = Trainer(start, corpus.training, recipe, options.seed, hardware)
        loop = Loop(trainer, start, corpus.held_out, hardware, began)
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


def _earlier_model(
    output: PathLike | None, options: Options, given: Collection[str]
) -> tuple[Checkpoint | None, Options, resuming.Settings]:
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

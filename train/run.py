"""A whole run: read the corpus, choose the starting model, train it and save it."""

import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from runtime.console import notice
from runtime.files import PathLike
from train import resuming
from train.budget import Budget
from train.checkpoint import Checkpoint
from train.corpus import Corpus, find_files
from train.hardware import Hardware, using_hardware
from train.initial import extended_model, new_model
from train.loop import Loop
from train.options import Options
from train.outputs import Outputs
from train.trainer import DivergedError, Trainer


def run(paths: Sequence[PathLike], output: PathLike | None, options: Options) -> Checkpoint:
    began = time.monotonic()
    files = find_files(paths)
    outputs = Outputs(output, options, files)
    earlier, options = _earlier_model(outputs, options)
    with closing(Corpus()) as corpus, using_hardware(options) as hardware:
        corpus.read(
            files,
            val_fraction=options.val_fraction,
            lines=options.lines,
            encoding=options.encoding,
            nfc=earlier is None or earlier.alphabet.nfc,
        )
        settings = resuming.settings(options, corpus.digest, hardware.processes)
        if earlier is None:
            start = new_model(corpus, options)
        elif options.resume:
            resuming.check_same_run(earlier, settings)
            start = earlier
        else:
            start = extended_model(earlier, corpus, options)

        def save(checkpoint: Checkpoint) -> Checkpoint:
            checkpoint.training["settings"] = settings
            if hardware.rank == 0:
                outputs.save(checkpoint)
            return checkpoint

        quiet = options.quiet or hardware.rank > 0
        if not quiet:
            notice(_describe(start, corpus, hardware))
        trainer = Trainer(start, corpus.training, options.recipe, options.seed, hardware)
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


def _earlier_model(outputs: Outputs, options: Options) -> tuple[Checkpoint | None, Options]:
    """The checkpoint to resume or fine-tune, and the options as they follow from it."""
    if options.resume:
        return resuming.load_run(outputs.path, options)
    if options.init is None:
        return None, options
    trained = options.init
    if not isinstance(trained, Checkpoint):
        trained = Checkpoint.load(trained)
    lines = options.lines or trained.alphabet.reset is not None
    return trained, replace(options, lines=lines, recipe=options.recipe.for_fine_tuning())


def _describe(start: Checkpoint, corpus: Corpus, hardware: Hardware) -> str:
    parameters = sum(array.size for array in start.weights.arrays().values())
    widths = " + ".join(map(str, start.weights.widths))
    return (
        f"{len(corpus.training):,} characters to learn from, {len(corpus.held_out):,} held out, "
        f"a vocabulary of {len(start.alphabet):,}\n"
        f"LSTM {widths}, {parameters:,} parameters, on {hardware}"
    )

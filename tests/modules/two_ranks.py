"""Started by test_scaling.py: all that needs two real processes, which are slow to start."""

import json
from pathlib import Path

import lightning as L
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from reference import labelled_sequences
from training import (
    fit,
    score,
    small_deep,
    small_ensemble,
    small_rocket,
    small_temporal,
    toy_data,
    trainer,
)

import lightning_rvsml as rv
from lightning_rvsml.callbacks import KNNEvaluation, ZeroShotEvaluation
from lightning_rvsml.cli import main
from lightning_rvsml.core.ranks import Ranks
from lightning_rvsml.metrics import MeanAveragePrecision
from lightning_rvsml.retrieval import evaluation
from lightning_rvsml.training.objectives import alignments
from lightning_rvsml.training.workarounds import DefaultEpochs

DDP = {"strategy": "ddp", "devices": 2}
MODELS = {
    "plain": rv.PlainDistance,
    "linear": lambda: rv.LinearRVSML(tol=0),
    "margin": lambda: rv.LinearRVSML(virtual=rv.LargeMargin(), measure=rv.OPW(), tol=0),
    "deep": small_deep,
    "temporal": small_temporal,
    "rocket": small_rocket,
    "ensemble": small_ensemble,
}


def uneven_data():
    """21 and 15 sequences, which two ranks cannot share evenly."""
    train, test = labelled_sequences(0, 7, noise=2), labelled_sequences(1, 5, noise=2)
    return toy_data(train=train, test=test, batch_size=4)


def theirs(part):
    return torch.utils.data.DataLoader(list(zip(*part, strict=True)), 4, collate_fn=list)


class Foreign(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(()))

    def encode(self, sequences):
        return sequences.with_frames(self.scale * sequences.frames)

    def test_step(self, batch):
        pass


class OnLists(Foreign):
    def encode(self, sequences):
        self.encoded = getattr(self, "encoded", 0) + len(sequences)
        return [self.scale * torch.as_tensor(x) for x in sequences]


def zero_shot():
    vectors = dict(zip("abc", torch.eye(3).tolist(), strict=True))
    options = {"unseen_classes": ["b", "c"], "word_vectors": vectors, "figures": False}
    return ZeroShotEvaluation(descriptions={label: label for label in "abc"}, **options)


def counting(module, name, counts, size):
    function = getattr(module, name)

    def counted(*args):
        counts[name] += size(args)
        return function(*args)

    setattr(module, name, counted)


def run_everything():
    found, counts = {}, {}
    counting(alignments, "align_to_bank", counts, lambda args: len(args[2]))
    counting(evaluation, "average_precisions", counts, lambda args: len(args[0]))
    for name, make in MODELS.items():
        counts.update(align_to_bank=0, average_precisions=0)
        epochs = ModelCheckpoint(name, "{epoch}", save_top_k=-1)
        model = fit(make(), uneven_data(), callbacks=[epochs], enable_checkpointing=True, **DDP)
        model.trainer.save_checkpoint(f"{name}.ckpt")
        [scores] = model.trainer.test(model, uneven_data(), verbose=False)
        found[name] = {
            "scores": scores,
            "aligned": counts["align_to_bank"],
            "scored": counts["average_precisions"],
        }

    for name, make in (("linear", MODELS["linear"]), ("temporal", small_temporal)):
        train, test = (theirs(part) for part in (uneven_data().train, uneven_data().test))
        model = fit(make(), train, **DDP)
        model.trainer.save_checkpoint(f"loader_{name}.ckpt")
        [found[f"loader_{name}"]] = model.trainer.test(model, test, verbose=False)

    chooser = trainer(1, callbacks=[DefaultEpochs()], **DDP)
    chooser.fit(
        small_temporal(encoder=rv.TemporalEncoder(width=2, depth=0)), toy_data(batch_size=12)
    )
    found["default_steps"] = chooser.global_step

    resumed = trainer(**DDP)
    resumed.fit(MODELS["temporal"](), uneven_data(), ckpt_path="temporal/epoch=0.ckpt")
    resumed.save_checkpoint("resumed.ckpt")

    [found["callback"]] = trainer(callbacks=[KNNEvaluation()], **DDP).test(
        Foreign(), uneven_data(), verbose=False
    )
    module, rank = OnLists(), torch.distributed.get_rank()
    own_share = theirs([part[rank::2] for part in uneven_data().train])
    for name, gallery in (("whole", train), ("shares", own_share)):
        runner = trainer(callbacks=[KNNEvaluation(gallery=gallery)], **DDP)
        [found[name]] = runner.test(module, test, verbose=False)
        found.setdefault("encoded", module.encoded)
    [found["zero_shot"]] = trainer(callbacks=[zero_shot()], **DDP).test(module, test, verbose=False)

    data, rank, metric = uneven_data(), torch.distributed.get_rank(), MeanAveragePrecision()
    labels = [[ord(label) for label in part[1]] for part in (data.test, data.train)]
    metric.update(
        rv.DTW().pairwise(data.test[0][rank::2], data.train[0]), labels[0][rank::2], labels[1]
    )
    found["metric"] = float(metric.compute())

    found["alone"] = score(rv.load("linear.ckpt"), uneven_data()) if rank == 0 else None

    options = [
        "--data=JapaneseVowels",
        "--trainer.strategy=ddp",
        "--trainer.devices=2",
        "--trainer.accelerator=cpu",
    ]
    main(["run", "--config=wandb", "--model=LinearRVSML", *options])
    main(
        [
            "predict",
            "--ckpt_path=" + str(Ranks(2, rank).gather(list(Path().glob("runs/*/model.ckpt")))[0]),
            "--output=predictions.csv",
            *options,
        ]
    )
    Path(f"rank{rank}.json").write_text(json.dumps(found))


if __name__ == "__main__":
    run_everything()

"""`rvsml demo`: plain and learned distances on bundled data."""

from argparse import ArgumentParser

from lightning.pytorch import Trainer, seed_everything

from lightning_rvsml.cli.table import format_scores
from lightning_rvsml.data.datasets.japanese_vowels import JapaneseVowels
from lightning_rvsml.encoders.mlp import MLPEncoder
from lightning_rvsml.measures.opw import OPW
from lightning_rvsml.models.deep import DeepRVSML
from lightning_rvsml.models.linear import LinearRVSML
from lightning_rvsml.models.plain import PlainDistance
from lightning_rvsml.models.temporal import TemporalRVSML

_INTRODUCTION = """\
Japanese Vowels (Kudo, Toyama and Shimbo; UCI): which of 9 men is speaking?
Each model learns from 270 utterances, and is tested by searching them for 370 others.
"""


def demo(options: list[str]) -> None:
    ArgumentParser("rvsml demo", description=_INTRODUCTION).parse_args(options)
    print(_INTRODUCTION, flush=True)
    data = JapaneseVowels(val_fraction=0)
    metrics: dict[str, float] = {}
    models = {
        "Plain DTW": PlainDistance(),
        "Linear RVSML, DTW": LinearRVSML(),
        "Linear RVSML, OPW": LinearRVSML(measure=OPW()),
        "Deep RVSML, DTW": DeepRVSML(encoder=MLPEncoder(width=256)),
        "Temporal RVSML, DTW": TemporalRVSML(),
    }
    for title, model in models.items():
        seed_everything(0, verbose=False)
        trainer = Trainer(
            max_epochs=10,
            accelerator="cpu",
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        trainer.fit(model, data)
        [scores] = trainer.test(model, data, verbose=False)
        metrics |= {f"{title}/{name}": value for name, value in scores.items()}
    print(format_scores({title: f"{title}/test/" for title in models}, metrics))
    print("On your own data: rvsml run --data.train train.csv --data.test test.csv")

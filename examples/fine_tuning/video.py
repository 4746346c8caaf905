"""Fine-tunes a pretrained image network on video clips, with RVSML's loss beside a classifier.

Nothing here but the loss and the callbacks comes from lightning_rvsml. Each clip is a folder of
pictures, ROOT/train/CLASS/CLIP/*.png, and likewise under val and test. It needs transformers.

    python examples/fine_tuning/video.py fit --data.root ROOT --trainer.max_epochs 5
    python examples/fine_tuning/video.py test --data.root ROOT --ckpt_path CHECKPOINT
"""

from pathlib import Path

import lightning as L
import numpy as np
import torch
from lightning.pytorch.cli import LightningCLI
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset

import lightning_rvsml as rv
from lightning_rvsml.callbacks import KNNEvaluation

IMAGENET_MEAN, IMAGENET_DEVIATION = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])

Batch = tuple[Tensor, Tensor, Tensor]  # (clips, frames, 3, size, size), labels, lengths


class Clips(Dataset):
    """Reads a clip's pictures only when it is asked for."""

    def __init__(self, folder: Path, classes: list[str], size: int, *, augment: bool) -> None:
        self.clips, self.classes = sorted(folder.glob("*/*/")), classes
        self.size, self.augment = size, augment

    def __len__(self) -> int:
        return len(self.clips)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        clip, shape = self.clips[index], (self.size, self.size)
        # Shorter names first, so that 9.png comes before 10.png.
        paths = sorted(clip.glob("[!.]*"), key=lambda path: (len(path.name), path.name))
        pictures = [Image.open(path).convert("RGB").resize(shape) for path in paths]
        pixels = (np.stack(pictures) / np.float32(255) - IMAGENET_MEAN) / IMAGENET_DEVIATION
        frames = torch.from_numpy(pixels).permute(0, 3, 1, 2)
        if self.augment:
            frames = frames.roll(torch.randint(-2, 3, [2]).tolist(), (2, 3))
        return frames, self.classes.index(clip.parent.name)


def collate(items: list[tuple[Tensor, int]]) -> Batch:
    clips, labels = zip(*items, strict=True)
    lengths = torch.tensor([len(clip) for clip in clips])
    return pad_sequence(list(clips), batch_first=True), torch.tensor(labels), lengths


class Videos(L.LightningDataModule):
    def __init__(self, root: Path, size: int = 112, batch_size: int = 8) -> None:
        super().__init__()
        self.root, self.size, self.batch_size = root, size, batch_size
        self.classes = sorted(folder.name for folder in root.glob("train/*/"))
        self.num_classes = len(self.classes)

    def train_dataloader(self) -> DataLoader:
        return self.loader("train", training=True)

    def gallery_dataloader(self) -> DataLoader:
        """Give the training clips without augmentation, for KNNEvaluation to search."""
        return self.loader("train")

    def val_dataloader(self) -> DataLoader:
        return self.loader("val")

    def test_dataloader(self) -> DataLoader:
        return self.loader("test")

    def loader(self, name: str, *, training: bool = False) -> DataLoader:
        clips = Clips(self.root / name, self.classes, self.size, augment=training)
        return DataLoader(clips, self.batch_size, shuffle=training, collate_fn=collate)


class VideoModel(L.LightningModule):
    def __init__(
        self, num_classes: int, backbone: str = "microsoft/resnet-50", lr: float = 1e-3
    ) -> None:
        from transformers import AutoModel

        super().__init__()
        self.save_hyperparameters()
        # It stays in eval mode, since a few clips would spoil its batch norms.
        self.backbone = AutoModel.from_pretrained(backbone)
        width = self.backbone.config.hidden_sizes[-1]
        self.loss = rv.RVSMLLoss(num_classes, push=1)
        self.norm = nn.BatchNorm1d(width)
        self.embedding, self.head = (
            nn.Linear(width, self.loss.dimension),
            nn.Linear(width, num_classes),
        )

    def forward(self, clips: Tensor, lengths: Tensor) -> tuple[list[Tensor], Tensor]:
        """Give each clip's encoded frames, and the (clips, classes) logits."""
        real = torch.arange(clips.shape[1], device=lengths.device) < lengths[:, None]
        features = self.norm(self.backbone(clips[real]).pooler_output.flatten(1))
        means = torch.stack([clip.mean(0) for clip in features.split(lengths.tolist())])
        return list(normalize(self.embedding(features)).split(lengths.tolist())), self.head(means)

    def encode(self, clips: Tensor, lengths: Tensor) -> list[Tensor]:
        return self(clips, lengths)[0]

    def training_step(self, batch: Batch) -> Tensor:
        clips, labels, lengths = batch
        encoded, logits = self(clips, lengths)
        aligned = self.global_step >= 0.3 * self.trainer.estimated_stepping_batches
        return self.loss(encoded, labels, aligned=aligned) + cross_entropy(logits, labels)

    def validation_step(self, batch: Batch) -> None:
        clips, labels, lengths = batch
        right = self(clips, lengths)[1].argmax(1) == labels
        stage = "test" if self.trainer.testing else "val"
        self.log(
            f"{stage}/head_accuracy", right.float().mean(), batch_size=len(labels), sync_dist=True
        )

    test_step = validation_step

    def configure_optimizers(self) -> torch.optim.Optimizer:
        lr, new = self.hparams["lr"], nn.ModuleList([self.norm, self.embedding, self.head])
        groups = [
            {"params": self.backbone.parameters(), "lr": lr / 50},
            {"params": new.parameters()},
        ]
        return torch.optim.AdamW(groups, lr)


class CLI(LightningCLI):
    def add_arguments_to_parser(self, parser: L.pytorch.cli.LightningArgumentParser) -> None:
        parser.link_arguments("data.num_classes", "model.num_classes", apply_on="instantiate")


def main(args: list[str] | None = None) -> LightningCLI:
    defaults = {"callbacks": [KNNEvaluation(measure=rv.DTW())]}
    return CLI(VideoModel, Videos, trainer_defaults=defaults, seed_everything_default=0, args=args)


if __name__ == "__main__":
    main()

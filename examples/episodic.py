"""Train a network by episodes with AlignmentLoss, and score it on classes that it has not seen."""

import lightning as L
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader

import lightning_rvsml as rv
from lightning_rvsml.data import JapaneseVowels

WAYS, SHOTS, QUERIES = 4, 3, 3  # classes in an episode; examples and queries of each

Episode = tuple[Tensor, Tensor]  # (ways x (shots + queries), frames, features), and the lengths


def episodes(classes: list[list[Tensor]], count: int) -> DataLoader:
    def draw(_: int) -> Episode:
        chosen = (classes[i] for i in torch.randperm(len(classes))[:WAYS])
        xs = rv.Sequences([c[i] for c in chosen for i in torch.randperm(len(c))[: SHOTS + QUERIES]])
        return xs.padded().float(), xs.lengths

    return DataLoader(range(count), batch_size=None, collate_fn=draw)


class FewShot(L.LightningModule):
    def __init__(self, features: int) -> None:
        super().__init__()
        self.network = nn.Linear(features, 64)  # five speakers are too few for a deeper one
        self.loss = rv.AlignmentLoss(rv.SoftDTW(gamma=0.1), reduction="none")
        self.labels, self.accuracies = torch.arange(WAYS).repeat_interleave(QUERIES), []

    def forward(self, episode: Episode) -> Tensor:
        """Give the (queries, ways) logits, from each query's alignment with each example."""
        frames, lengths = self.network(episode[0]), episode[1]
        members = torch.arange(len(frames)).view(WAYS, -1)
        x, y = torch.cartesian_prod(members[:, SHOTS:].flatten(), members[:, :SHOTS].flatten()).T
        costs = self.loss(frames[x], frames[y], lengths[x], lengths[y]) / (lengths[x] + lengths[y])
        return -20 * costs.view(-1, WAYS, SHOTS).mean(2)

    def training_step(self, episode: Episode, batch_idx: int) -> Tensor:
        return cross_entropy(self(episode), self.labels.to(self.device))

    def validation_step(self, episode: Episode, batch_idx: int) -> None:
        self.accuracies.append((self(episode).argmax(1).cpu() == self.labels).float().mean())

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=1e-3)


def main() -> dict[str, float]:
    L.seed_everything(0)
    (vowels := JapaneseVowels(val_fraction=0)).setup()
    train = vowels.split("train")
    center = train.sequences().frames.mean(0)
    speakers = [[x - center for x in train.sequences()[train.labels == i]] for i in range(9)]

    model, trainer = FewShot(12), L.Trainer(max_epochs=1, logger=False, enable_checkpointing=False)
    trainer.fit(model, episodes(speakers[:5], 100))
    trainer.validate(model, episodes(speakers[5:], 200), verbose=False)
    accuracies = torch.stack(model.accuracies)
    # The interval is over the episodes, so it holds for these four speakers only.
    margin = 1.96 * accuracies.std() / len(accuracies) ** 0.5
    print(f"{WAYS}-way {SHOTS}-shot accuracy: {accuracies.mean():.1%} ± {margin:.1%}")
    return {"val/accuracy": float(accuracies.mean())}


if __name__ == "__main__":
    main()

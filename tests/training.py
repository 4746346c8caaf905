"""Small fits for the tests."""

import lightning as L
from reference import labelled_sequences

import lightning_rvsml as rv


def trainer(epochs=3, **options):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    quiet |= {"enable_model_summary": False, "accelerator": "cpu", "num_sanity_val_steps": 0}
    return L.Trainer(max_epochs=epochs, **quiet | options)


def toy_data(**options):
    return rv.SequenceDataModule(
        **{"train": labelled_sequences(0), "test": labelled_sequences(1), "val_fraction": 0}
        | options
    )


def small_deep(**options):
    return rv.DeepRVSML(**{"encoder": rv.MLPEncoder(width=16, depth=1), "lr": 0.03} | options)


def small_temporal(**options):
    return rv.TemporalRVSML(**{"encoder": rv.TemporalEncoder(width=16), "lr": 0.03} | options)


def small_pyramid(**options):
    change = rv.Augmentation(fit_to_data=True)
    encoder = rv.PyramidEncoder(width=8, depth=1)
    return small_temporal(**{"encoder": encoder, "augmentation": change, "push": 1.0} | options)


def small_rocket(**options):
    return rv.RocketRVSML(**{"kernels": 1, "stages": 2} | options)


def small_ensemble(**options):
    members = [small_pyramid(), small_rocket(), rv.PlainDistance(shorten_to=4)]
    return rv.EnsembleRVSML(**{"members": members} | options)


def fit(model, data=None, epochs=3, **options):
    L.seed_everything(0, verbose=False)
    trainer(epochs, **options).fit(model, data or toy_data())
    return model


def score(model, data=None):
    return trainer().test(model, data or toy_data(), verbose=False)[0]


class History(L.Callback):
    """The logged metrics at the end of each epoch."""

    def __init__(self):
        self.epochs = []

    def on_train_epoch_start(self, trainer, pl_module):
        if trainer.current_epoch:
            self.on_train_end(trainer, pl_module)

    def on_train_end(self, trainer, pl_module):
        self.epochs.append({name: float(value) for name, value in trainer.callback_metrics.items()})

    def __getitem__(self, name):
        return [epoch.get(name) for epoch in self.epochs]


def searched_map(model, split):
    """MAP from the model's own searches, by scikit-learn, for the sequences of a split."""
    from sklearn.metrics import average_precision_score

    orders = model.nearest(split.sequences(), len(model.train_ids))[1].numpy()
    labels = [split.classes[i] for i in split.labels.tolist()]
    precisions = [
        average_precision_score(model.train_labels[order] == label, range(len(order), 0, -1))
        for label, order in zip(labels, orders, strict=True)
    ]
    return sum(precisions) / len(precisions)


def scored_sequences(model, data):
    """The sequences that a test has read, as lists."""
    score(model, data)
    return [x.tolist() for x in model.last_evaluation.queries.sequences()]
